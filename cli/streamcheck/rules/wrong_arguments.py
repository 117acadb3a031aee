"""The rule for tool call arguments that are valid JSON, but have the wrong values."""

import json
import re
from decimal import Decimal
from typing import Any

from streamcheck.diff.expected import GeneratedCall
from streamcheck.model.arguments import json_object, parse_arguments
from streamcheck.model.cause import Cause
from streamcheck.model.finding import Finding
from streamcheck.model.message import Message, message
from streamcheck.model.output import SentCall
from streamcheck.rules.evidence import NO_REQUEST, Evidence
from streamcheck.rules.marker_search import pattern_for
from streamcheck.rules.rule import Results, Rule
from streamcheck_parsers.formats import Tagged
from streamcheck_parsers.reference.arguments import literal_to_json
from streamcheck_parsers.reference.schemas import declared_types
from streamcheck_parsers.tags import markers_in

_ABSENT = object()
_MOST_DIGITS_SHOWN = 100
_TAG_IN_VALUE = ": a value contains the call's own tags"


def check(evidence: Evidence) -> Results:
    diff, calls = evidence.diff, evidence.output.calls
    if calls and not diff:
        yield RULE.skipped(evidence.no_diff_reason)
    if calls and not evidence.request.known:
        yield RULE.skipped(NO_REQUEST)
    schemas = evidence.request.tools
    for call in calls:
        sent = json_object(call.arguments.text)
        generated = diff.paired_calls.get(call) if diff else None
        if sent is None:  # That is for `invalid-arguments`, unless the token limit truncated them.
            if generated and evidence.hit_token_limit:
                yield from _compare_truncated(call, generated)
        elif generated and (found := _compare_values(evidence, call, sent, generated, schemas)):
            yield found
        else:
            yield from _compare_with_schema(evidence, call, generated, schemas)


def _compare_truncated(call: SentCall, generated: GeneratedCall) -> Results:
    text = call.arguments.text
    if generated.has_typed_syntax and not _letters(generated.arguments).startswith(_letters(text)):
        problem = "the truncated arguments of $name are not the start of the generated ones: $text"
        yield RULE.warning(call.arguments.chunks[-1], message(problem, name=call.name, text=text))


def _letters(arguments: str) -> str:
    """Return what stays the same when JSON is spaced or escaped in another way."""
    return re.sub(r"\\u[0-9a-fA-F]{0,4}|\\.?|[^A-Za-z]", "", arguments)


def _compare_values(
    evidence: Evidence,
    call: SentCall,
    sent: dict[str, object],
    generated: GeneratedCall,
    schemas: dict[str, Any],
) -> Finding | None:
    expected = json_object(generated.arguments)
    if expected is None or not evidence.diff:
        return None
    if not generated.has_typed_syntax:
        expected = _with_senders_types(expected, sent, schemas.get(generated.name))
    if not (difference := first_difference(expected, sent)):
        return None
    # Whether a special token stays in a value depends on `skip_special_tokens`.
    without_special = json_object(pattern_for(evidence.special_tokens).sub("", call.arguments.text))
    if not first_difference(expected, without_special):
        return None
    chunk = call.arguments.chunks[-1]
    text = message("in the call to $name, $difference", name=call.name, difference=difference)
    if not generated.has_typed_syntax and _has_own_tags(generated.arguments, evidence):
        text = text.followed_by(_TAG_IN_VALUE)
        return RULE.warning(chunk, text, cause=Cause.MODEL)
    cause = evidence.diff.cause_chunk(generated.start, generated.end)
    return RULE.error(chunk, text, cause_chunk=cause)


def is_about_tag_in_value(finding: Finding) -> bool:
    return _TAG_IN_VALUE in finding.description.template


def _with_senders_types(
    generated: dict[str, object], sent: dict[str, object], schema: Any
) -> dict[str, object]:
    """Accept the sender's type for a value whose type neither the syntax nor the schema fixes."""

    def is_text_of(text: object, value: object) -> bool:
        literal = literal_to_json(text) if isinstance(text, str) else None
        return literal is not None and not first_difference(parse_arguments(literal), value)

    return generated | {
        key: sent[key]
        for key, value in generated.items()
        if key in sent and len(declared_types(schema, key)) != 1
        if is_text_of(value, sent[key]) or is_text_of(sent[key], value)
    }


def _has_own_tags(arguments: str, evidence: Evidence) -> bool:
    """A tag inside a tagged value is not escaped, so parsers may differ on where the value ends."""
    syntaxes = (each.syntax for each in evidence.config.calls if isinstance(each.syntax, Tagged))
    return any(marker in arguments for each in syntaxes for marker in markers_in(each.templates))


def first_difference(generated: object, sent: object) -> Message | None:
    """Describe the first value that differs, by its path in the arguments."""
    pending: list[tuple[str, object, object]] = [("", generated, sent)]
    while pending:
        path, wanted, got = pending.pop()
        if isinstance(wanted, dict) and isinstance(got, dict):
            for key in reversed({**wanted, **got}):
                inner = f"{path}.{key}" if path else key
                pending.append((inner, wanted.get(key, _ABSENT), got.get(key, _ABSENT)))
        elif isinstance(wanted, list) and isinstance(got, list) and len(wanted) == len(got):
            pending += [(f"{path}[{n}]", wanted[n], got[n]) for n in reversed(range(len(wanted)))]
        elif wanted is _ABSENT:
            return message('"$path" was sent but not generated', path=path)
        elif got is _ABSENT:
            return message('"$path" was generated but not sent', path=path)
        elif not _is_same_value(wanted, got):
            text = '"$path" was generated as $wanted and sent as $got'
            return message(text, path=path, wanted=_as_json(wanted), got=_as_json(got))
    return None


def _is_same_value(generated: object, sent: object) -> bool:
    if isinstance(generated, Decimal) and isinstance(sent, Decimal):
        # A client reads a fraction as a double, so further digits make no difference to it.
        is_integer = generated.as_tuple().exponent == 0
        return generated == sent or (not is_integer and float(generated) == float(sent))
    return type(generated) is type(sent) and generated == sent


def _as_json(value: object) -> str:
    if isinstance(value, Decimal):
        return str(value)
    return json.dumps(value, ensure_ascii=False, default=_as_number)


def _as_number(value: Decimal) -> int | float:
    is_short_integer = value.as_tuple().exponent == 0 and value.adjusted() < _MOST_DIGITS_SHOWN
    return int(value) if is_short_integer else float(value)


def _compare_with_schema(
    evidence: Evidence, call: SentCall, generated: GeneratedCall | None, schemas: dict[str, Any]
) -> Results:
    # The model is blamed only for what its tokens hold, and not for a name or type a parser chose.
    by_model = " (the model generated it that way)"
    proof = generated if evidence.has_exact_tokens else None
    if schemas and call.name not in schemas:
        remark = by_model if proof and proof.name == call.name else ""
        text = message(f'the request has no tool "$name"{remark}', name=call.name)
        yield RULE.warning(call.chunk, text, cause=Cause.MODEL if remark else Cause.MODEL_OR_PARSER)
        return
    arguments = call.arguments.text
    violation, not_checked = evidence.schema_checker.check(arguments, schemas.get(call.name))
    if not_checked:
        yield RULE.skipped(message("the schema of $name $why", name=call.name, why=not_checked))
    elif violation:
        same = proof and not first_difference(json_object(proof.arguments), json_object(arguments))
        problem = f"the call to $name breaks its schema{by_model if same else ''}: $violation"
        text = message(problem, name=call.name, violation=violation)
        cause = Cause.MODEL if same else Cause.MODEL_OR_PARSER
        yield RULE.warning(call.arguments.chunks[-1], text, cause=cause)


RULE = Rule(
    "wrong-arguments",
    "A tool call's arguments differ from what was generated, or do not fit the tool's schema.",
    """\
It is an error when the arguments are valid JSON but do not have the values that the model
generated. Spacing, the order of keys and escapes may differ. Whitespace inside a string may not.
Arguments that the model writes in tags or as Python take their types from the tool's schema. Where
the schema names no type or several, either type is accepted.

It is a warning when the arguments break the tool's schema, or when the request has no such tool,
since the model may have generated them that way. It is also a warning when the token limit
truncated the arguments, and what was sent is not the start of what was generated.""",
    check,
    symptom="a tool call has wrong arguments",
    needs_whole_stream=True,
    is_about_calls=True,
)
