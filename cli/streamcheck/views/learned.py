"""Shows what `learn` found: the format, an example reply, and how far that is proved."""

import json
from collections.abc import Iterator, Mapping

from rich.text import Text

from streamcheck.families.definition import name_of_syntax
from streamcheck.learning.learn import Learned
from streamcheck.learning.proof import Status
from streamcheck.model.wording import visible
from streamcheck.views.console import Terminal
from streamcheck_parsers.family import Family
from streamcheck_parsers.formats import Tagged
from streamcheck_parsers.writing import Call, write_reply

_LABEL_WIDTH = 13
_SYNTAX_WORDS = {
    "json": "JSON",
    "json-with-name": "one JSON object with the name and the arguments",
    "pythonic": "keys and literal values, as in Python",
}


def example_reply(family: Family) -> str:
    """Return all that the model generates for a short reply with every part that it can have."""
    call_format = next(iter(family.calls), None)
    calls = [Call("get_tide", {"port": "Brest", "days": 2})] if call_format else []
    needs_start = call_format and call_format.allows_bare_calls and not family.frames
    reasoning = None if family.thinking_on_suffix is None else "The tide table will know."
    text = write_reply(family, call_format, reasoning, "" if needs_start else "One moment.", calls)
    stop_token = family.stop_tokens[-1 if calls else 0]
    return text.removesuffix(stop_token) + stop_token


def verdict(learned: Learned) -> str:
    family = learned.family
    parts = ["reasoning"] * bool(family.reasoning) + ["tool calls"] * bool(family.calls)
    if learned.failures:
        return "what was learned does not read back"
    if not parts:
        return "the template writes neither reasoning nor tool calls"
    is_whole = all(proof.status is Status.READS_BACK for proof in learned.proofs)
    extent = "everything reads back" if is_whole else "all that the template writes reads back"
    return f"learned {' and '.join(parts)}, and {extent}"


def show_learned(out: Terminal, source: str, learned: Learned, builtin: Family | None) -> None:
    style = "bold red" if learned.failures else "bold green"
    out.paragraph(Text.assemble((f"{visible(source)}: ", "bold"), (verdict(learned), style)))
    out.line()
    for label, text in _facts(learned, builtin):
        _row(out, label, text)
    out.line()
    _row(out, "example", "what the model generates after the prompt")
    for line in example_reply(learned.family).strip("\n").split("\n"):
        out.print(Text(f"    {visible(line)}".rstrip(), "cyan"), soft_wrap=True)
    out.line()
    if passed := [proof.name for proof in learned.proofs if proof.status is Status.READS_BACK]:
        _row(out, "reads back", ", ".join(passed), "green")
    names_by_reason: dict[tuple[Status, str], list[str]] = {}
    for proof in learned.proofs:
        names_by_reason.setdefault((proof.status, proof.reason), []).append(proof.name)
    for (status, reason), names in names_by_reason.items():
        if status is Status.NOT_WRITTEN:
            _row(out, "not covered", f"{', '.join(names)}: {reason}", "yellow")
    for proof in learned.failures:
        _row(out, "differs", f"{proof.name}: {proof.reason}", "red")
        _row(out, "", f"the template wrote {proof.text[:400]}")
    for note in learned.notes:
        _row(out, "note", note)


def _row(out: Terminal, label: str, text: str, style: str = "bold") -> None:
    out.paragraph(Text(visible(text)), prefix=Text(label.ljust(_LABEL_WIDTH), style))


def _facts(learned: Learned, builtin: Family | None) -> Iterator[tuple[str, str]]:
    family = learned.family
    yield (
        "family",
        family.name + (f", which the built-in {builtin.name} reads too" if builtin else ""),
    )
    for each in family.reasoning:
        key = f", from a message's {learned.reasoning_key}" if learned.reasoning_key else ""
        yield "reasoning", each.template.strip() + key
        yield "thinking on", _prompt_end(family.thinking_on_suffix, family.thinking_on_kwargs)
        yield "thinking off", _prompt_end(family.thinking_off_suffix, family.thinking_off_kwargs)
    if family.frames:
        yield "content", family.answer_layout.text_only
    for calls in family.calls:
        inside = "[{calls}]" if calls.calls_in_brackets else "{calls}"
        sharing = "all calls" if calls.calls_share_section else "each call"
        if calls.section_start or calls.section_end or calls.calls_in_brackets:
            section = calls.section_template.replace("{calls}", inside)
            yield "section", f"{section}, around {sharing}"
        yield "call", calls.call_template
        if isinstance(calls.syntax, Tagged):
            yield "arguments", f"each as {calls.syntax.templates[0]}"
        else:
            yield "arguments", _SYNTAX_WORDS[name_of_syntax(calls.syntax)]
        if calls.separator:
            yield "separator", f'"{calls.separator}"'
    yield "end tokens", " ".join(family.stop_tokens)
    plain = [token for token in family.marker_tokens if token not in family.special_markers]
    for label, tokens in (("tokens", plain), ("special", family.special_markers)):
        if tokens:
            yield label, " ".join(tokens)


def _prompt_end(suffix: str | None, kwargs: Mapping[str, object]) -> str:
    if suffix is None:
        return "the template has no switch for that"
    ending = f"the prompt ends with {suffix}" if suffix.strip() else "the prompt gets no marker"
    return f"with {json.dumps(kwargs)}, {ending}" if kwargs else ending
