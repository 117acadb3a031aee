import json
import re
from decimal import Decimal
from typing import Any

from streamcheck.judge.evidence import NO_REQUEST, Evidence
from streamcheck.judge.truth import json_object, parse_arguments
from streamcheck.model.wording import quote, shorten
from streamcheck.rules.rule import Hit, Rule, Skip, Verdicts
from streamcheck.rules.sightings import pattern_of, special_tokens
from streamcheck_parsers.formats import Tagged
from streamcheck_parsers.reference.arguments import as_literal
from streamcheck_parsers.reference.schemas import declared_types
from streamcheck_parsers.tags import markers_in

_ABSENT = object()


def check(evidence: Evidence) -> Verdicts:
    account, calls = evidence.account, evidence.reply.calls
    if calls and not account:
        yield Skip(evidence.gap)
    if calls and not evidence.request.known:
        yield Skip(NO_REQUEST)
    schemas = evidence.request.tools
    for call in calls:
        text, name = call.arguments.text, shorten(call.name)
        sent = json_object(text)
        made = account.generated_as(call) if account else None
        if sent is None:  # That is for invalid-arguments, unless the limit cut them.
            if (
                made
                and made.typed
                and evidence.cut
                and not _letters(made.arguments).startswith(_letters(text))
            ):
                message = f"the cut arguments of {name} do not start as the generated ones do"
                yield Hit("warning", call.arguments.chunks[-1], f"{message}: {shorten(text)}")
            continue
        chunk = call.arguments.chunks[-1]
        generated = json_object(made.arguments) if made else None
        if made and generated is not None:
            if not made.typed:
                generated = _retyped(generated, sent, schemas.get(made.name))
            difference = _difference(generated, sent)
            # Whether a special token inside a value is kept depends on skip_special_tokens.
            bare = difference and json_object(pattern_of(special_tokens(evidence)).sub("", text))
            if difference and _difference(generated, bare):
                cause = evidence.cause(made.start, made.end)
                message = f"in the call to {name}, {difference}"
                if not made.typed and _holds_own_tags(made.arguments, evidence):
                    yield Hit("warning", chunk, f"{message}: a value holds the call's own tags")
                else:
                    yield Hit("error", chunk, message, cause)
                continue
        whose = " (the model wrote it so)" if generated is not None else ""
        if schemas and call.name not in schemas:
            yield Hit("warning", call.chunk, f"the request has no tool {quote(call.name)}{whose}")
            continue
        try:
            violation = _violation(json.loads(text), schemas.get(call.name))
        except Exception as error:  # The schema is the user's, and may be wrong in any way.
            yield Skip(
                f"the schema of {name} cannot be used: {shorten(str(error).splitlines()[0])}"
            )
            continue
        if violation:
            yield Hit("warning", chunk, f"the call to {name} breaks its schema{whose}: {violation}")


def _retyped(
    generated: dict[str, object], sent: dict[str, object], schema: Any
) -> dict[str, object]:
    """Where neither the syntax nor the schema settles a value's type, the sender's is as good."""

    def alike(text: object, value: object) -> bool:
        literal = as_literal(text) if isinstance(text, str) else None
        return literal is not None and not _difference(parse_arguments(literal), value)

    return generated | {
        key: sent[key]
        for key, made in generated.items()
        if key in sent and len(declared_types(schema, key)) != 1
        if alike(made, sent[key]) or alike(sent[key], made)
    }


def _holds_own_tags(arguments: str, evidence: Evidence) -> bool:
    """Nothing escapes a tag in a tagged value, so where that value ends is a matter of opinion."""
    tagged = (form.syntax for form in evidence.setup.calls if isinstance(form.syntax, Tagged))
    return any(marker in arguments for syntax in tagged for marker in markers_in(syntax.templates))


def _letters(arguments: str) -> str:
    """Return what stays the same when JSON is spaced or escaped in another way."""
    return re.sub(r"\\u[0-9a-fA-F]{0,4}|\\.?|[^A-Za-z]", "", arguments)


def _same(made: object, got: object) -> bool:
    if isinstance(made, Decimal) and isinstance(got, Decimal):
        # A client reads a fraction as a double, so digits past that change nothing for it.
        is_whole = made.as_tuple().exponent == 0
        return made == got or (not is_whole and float(made) == float(got))
    return type(made) is type(got) and made == got


def _difference(generated: object, sent: object) -> str | None:
    """Describe the first value that differs."""
    pending: list[tuple[str, object, object]] = [("", generated, sent)]
    while pending:
        path, made, got = pending.pop()
        if isinstance(made, dict) and isinstance(got, dict):
            for key in reversed({**made, **got}):
                inner = f"{path}.{key}" if path else key
                pending.append((inner, made.get(key, _ABSENT), got.get(key, _ABSENT)))
        elif isinstance(made, list) and isinstance(got, list) and len(made) == len(got):
            pending += [(f"{path}[{n}]", made[n], got[n]) for n in reversed(range(len(made)))]
        elif made is _ABSENT:
            return f"{quote(path)} was sent but not generated"
        elif got is _ABSENT:
            return f"{quote(path)} was generated but not sent"
        elif not _same(made, got):
            return f"{quote(path)} was generated as {_show(made)} and sent as {_show(got)}"
    return None


def _show(value: object) -> str:
    if isinstance(value, Decimal):
        return shorten(str(value))
    return shorten(json.dumps(value, ensure_ascii=False, default=float))


def _violation(arguments: Any, schema: Any) -> str | None:
    if not schema:
        return None
    from jsonschema import Draft202012Validator, exceptions, validators
    from referencing import Registry

    kind = validators.validator_for(schema, default=Draft202012Validator)
    # An empty registry: a `$ref` in a recording must not make us fetch anything.
    error = exceptions.best_match(kind(schema, registry=Registry()).iter_errors(arguments))
    if not error:
        return None
    where = f"{quote('.'.join(map(str, error.absolute_path)))}: " if error.absolute_path else ""
    return where + shorten(error.message, 100)


RULE = Rule(
    "wrong-arguments",
    "A call's arguments differ from what was generated, or from the tool's schema.",
    """\
An error when the arguments are valid JSON but not the values that the tokens spell. Spacing, key
order and escapes may differ. Whitespace inside a string may not. Tagged and pythonic arguments take
their types from the tool's schema. Where it names none or several, either reading is right.

A warning when the arguments break the tool's schema, or the request has no such tool, since the
model may have written them so. Also when arguments that the token limit cut are not the start of
the generated ones.""",
    check,
)
