"""Proves a family against its template, on conversations that it was not learned from.

Each reply is rendered through the template, and the reference parser reads the result with the
family. What comes out must be the reply that went in, less whatever the template left out.
"""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from enum import StrEnum
from typing import NamedTuple

from streamcheck.learning.markup import without_end
from streamcheck.learning.probes import Prober, Reply, tool
from streamcheck.model.wording import shorten
from streamcheck_parsers.family import Family
from streamcheck_parsers.parser_config import ParserConfig
from streamcheck_parsers.reference.grammar import grammar_for
from streamcheck_parsers.reference.labeller import Labeller
from streamcheck_parsers.reference.pieces import PieceKind
from streamcheck_parsers.writing import Call

_PLACE = {"type": "object", "properties": {"at": {"type": "array", "items": {"type": "integer"}}}}
TOOLS = (
    tool("get_tide", port="string"),
    tool("get_moon", city="string", days="integer"),
    tool("get_clock"),
    tool("add_note", text="string", place=_PLACE),
    tool("set_alarm", zip="string", hour="integer", volume="number", repeat="boolean"),
)
_THOUGHT, _TEXT = "The tide table will know.", "High tide is at noon."
_TIDE = Call("get_tide", {"port": "Brest"})
_MOON = Call("get_moon", {"city": "La Rochelle", "days": 2})
_TYPED = Call("set_alarm", {"zip": "10115", "hour": 7, "volume": 0.5, "repeat": False})
_NESTED = Call("add_note", {"text": "é 日本", "place": {"at": [1, 2], "name": "pier"}})
_AWKWARD = Call("add_note", {"text": 'if a < b:\n    say("it\'s \\\\ ok")'})
REPLIES = {
    "answer": Reply(content=_TEXT),
    "reasoning": Reply(_THOUGHT, _TEXT),
    "call": Reply(calls=[_TIDE]),
    "parallel-calls": Reply(calls=[_TIDE, _MOON]),
    "call-after-reasoning": Reply(_THOUGHT, calls=[_TIDE]),
    "text-with-call": Reply(content=_TEXT, calls=[_TIDE]),
    "no-arguments": Reply(calls=[Call("get_clock", {})]),
    "typed-arguments": Reply(calls=[_TYPED]),
    "nested-arguments": Reply(calls=[_NESTED]),
    "quotes-and-newlines": Reply(calls=[_AWKWARD]),
}
ESSENTIAL = ("answer", "reasoning", "call", "parallel-calls", "call-after-reasoning")
"""A family that misreads one of these would give false alarms on everyday replies."""


class Status(StrEnum):
    READS_BACK = "reads-back"
    NOT_WRITTEN = "not-written"
    """The template drops or refuses some of the reply. What it does write reads back."""
    DIFFERS = "differs"


class Proof(NamedTuple):
    name: str
    status: Status
    reason: str = ""
    text: str = ""
    """The reply as the template writes it, without the stop token."""
    prompt: str = ""
    reply: Reply = Reply()
    """What the text must be read as."""


Split = Callable[[Prober, Reply], tuple[str, str]]
"""Returns the end of the prompt, and the text that the model generates after it for this reply."""


def prove(family: Family, on: Prober, off: Prober, split: Split) -> list[Proof]:
    """`on` and `off` are the probers with thinking on and off."""
    proofs = []
    for name, reply in REPLIES.items():
        prober = on if reply.reasoning else off
        # Some templates fail on some schemas, so only the tools that are called are offered.
        names = [call.name for call in reply.calls or [_TIDE]]
        offered = [each for each in TOOLS if each["function"]["name"] in names]
        prober = replace(prober, tools=prober.tools and offered)
        if error := prober.conversation(reply).error:
            reason = f"the template refuses it: {shorten(error, 200)}"
            proofs.append(Proof(name, Status.NOT_WRITTEN, reason))
            continue
        prompt, text = split(prober, reply)
        written, reason = _as_written(reply, text, family)
        proof = Proof(
            name, Status.NOT_WRITTEN if reason else Status.READS_BACK, reason, text, prompt, written
        )
        if any(written) and (difference := difference_in(proof, family)):
            proof = proof._replace(status=Status.DIFFERS, reason=difference)
        proofs.append(proof)
    return proofs


def _as_written(reply: Reply, text: str, family: Family) -> tuple[Reply, str]:
    """Return the part of the reply that the template wrote, and what it did with the rest."""
    calls = [call for call in reply.calls if call.name in text or _has_a_value_of(call, text)]
    reasoning, content = (part if part in text else "" for part in (reply.reasoning, reply.content))
    dropped = ["the reasoning"] * (reasoning != reply.reasoning)
    dropped += ["the text"] * (content != reply.content)
    if len(calls) < len(reply.calls):
        dropped.append("all but the first call" if calls else "the calls")
    if calls == [_AWKWARD] and any(q + str(_AWKWARD.arguments["text"]) + q in text for q in "\"'"):
        return Reply(), "the template does not escape a string, so no parser can find its end"
    if content and calls:
        before = text.partition(content)[0]
        if any(without_end(before, each.start_marker) is not None for each in family.reasoning):
            return Reply(content, "", calls), "the template writes the text as reasoning"
        stops = [token for token in family.stop_tokens if token not in family.marker_tokens]
        if any(token in text for token in stops):
            return Reply(), "the template writes the text and the calls as separate turns"
    reason = f"the template drops {' and '.join(dropped)}" if dropped else ""
    return Reply(reasoning, content, calls), reason


def _has_a_value_of(call: Call, text: str) -> bool:
    return any(isinstance(value, str) and value in text for value in call.arguments.values())


def difference_in(proof: Proof, family: Family) -> str | None:
    """Say how the family misreads the proof's text, or return None if it reads it right."""
    read = _read(family, proof.prompt, proof.text)
    for part, got, wanted in (
        ("reasoning", read.reasoning, proof.reply.reasoning),
        ("calls", _describe(read.calls), _describe(proof.reply.calls)),
        ("content", read.content, proof.reply.content),
    ):
        if got != wanted:
            got, wanted = (shorten(each, 120) if each else "nothing" for each in (got, wanted))
            return f"the {part} came back as {got}, in place of {wanted}"
    return None


def _describe(calls: Sequence[Call]) -> str:
    return ", ".join(
        f"{name}({json.dumps(arguments, ensure_ascii=False, sort_keys=True)})"
        for name, arguments in calls
    )


def _read(family: Family, prompt: str, text: str) -> Reply:
    labeller = Labeller(
        grammar_for(ParserConfig.for_family(family), {"tools": list(TOOLS)}, prompt)
    )
    texts = {PieceKind.REASONING: "", PieceKind.CONTENT: ""}
    calls: list[list[str]] = []
    for kind, piece, value in labeller.feed(text) + labeller.finish():
        if kind in texts:
            texts[kind] += piece
        elif kind is PieceKind.CALL_START:
            calls.append([value, ""])
        elif kind is PieceKind.ARGUMENTS:
            calls[-1][1] += value
    reasoning, content = (each.strip() for each in texts.values())
    return Reply(reasoning, content, [Call(name, _parsed(arguments)) for name, arguments in calls])


def _parsed(arguments: str) -> dict[str, object]:
    with suppress(ValueError):
        if isinstance(value := json.loads(arguments), dict):
            return value
    return {"not valid JSON": arguments}
