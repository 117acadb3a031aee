"""The life cycle that Responses and Messages share.

A stream begins, then blocks of one kind each (Responses calls them items) open, get deltas and
close, and the stream ends. A breach is noted as a flaw, and its text is still delivered, as a
forgiving client would deliver it. What one event adds is gathered until `take`.
"""

import re
from dataclasses import dataclass, field
from typing import Literal

from streamcheck.model.finding import Finding, Severity
from streamcheck.model.message import Message, message
from streamcheck.wire.payloads import value_of
from streamcheck_parsers.boundary import CallDelta, Delta

_EVENT_TYPE = re.compile(r"[a-z_.]{1,60}")

Kind = Literal["reasoning", "content", "call", "other"]
WORDS = {"reasoning": "reasoning", "content": "text", "call": "a call", "other": "something else"}


@dataclass(eq=False)
class Block:
    label: Message
    kind: Kind
    adopted: bool = False
    """Its opening was not seen, so nor perhaps were its first deltas."""
    place: int | None = None
    """Its place among the blocks, as the server gave it."""
    index: int | None = None
    """Its place among the calls."""
    name: str | None = None
    call_id: str | None = None
    held: str = ""
    """Whole arguments that came with its opening. They count only if no delta follows."""
    fragments: list[str] = field(default_factory=list)


class Blocks:
    def __init__(self) -> None:
        self.event = ""
        """The type of the event that is being read."""
        self._chunk = 0
        self.begun = False
        self.has_other = False
        """Some block is in no channel."""
        self.calls: list[Block] = []
        self.open: dict[Block, None] = {}
        self._ended_by = ""
        self._texts = {"reasoning": "", "content": ""}
        self._deltas: list[CallDelta] = []
        self._findings: list[Finding] = []

    def take(self) -> tuple[Delta, tuple[Finding, ...]]:
        delta = Delta(self._texts["reasoning"], self._texts["content"], tuple(self._deltas))
        findings = tuple(self._findings)
        self._texts, self._deltas, self._findings = {"reasoning": "", "content": ""}, [], []
        return delta, findings

    def report(self, rule: str, severity: Severity, description: Message) -> None:
        self._findings.append(Finding(rule, severity, self._chunk, description))

    def breach(self, what: str, severity: Severity = "error", **quoted: str | Message) -> None:
        """Report that the current event is out of order. `what` follows the event's name."""
        self.report(
            "event-order", severity, message(f"$event {what}", event=self.event_name, **quoted)
        )

    @property
    def event_name(self) -> str | Message:
        """A name that is shaped like an event type is no user data, so redaction keeps it."""
        return Message(self.event) if _EVENT_TYPE.fullmatch(self.event) else self.event

    def start_event(self, event: str, chunk: int) -> None:
        self.event, self._chunk = event, chunk
        if self._ended_by:
            self.breach(f"comes after {self._ended_by}, where clients stop reading")

    def begin(self) -> None:
        if self.begun and not self._ended_by:
            self.breach("comes a second time, so clients start the reply anew")
        self.begun = True

    def start(self, label: Message, kind: Kind) -> Block:
        if self.open:
            text = "a block opens before the last has closed, which some clients cannot follow"
            self.report("compat", "note", Message(text))
        block = Block(label, kind)
        self.has_other |= kind == "other"
        self.open[block] = None
        return block

    def adopt(self, label: Message, kind: Kind) -> Block:
        """Make up the block for an event that names one which never opened."""
        if self.begun:
            self.breach(
                "is for $block, which was never opened, so clients fail or drop it", block=label
            )
        return Block(label, kind, adopted=True)

    def start_call(self, block: Block, call_id: str | None, name: str | None, given: str) -> None:
        block.call_id, block.name = call_id or None, name or None
        if isinstance(value_of(given.encode()), dict):
            block.held, given = given, ""
        self.send(block, "call", given, block.call_id, block.name)

    def add(self, block: Block, kind: Kind, text: str) -> None:
        if block.kind == "other":
            return
        if block not in self.open and not block.adopted:
            self.breach(
                "is for $block, which has closed, so clients fail or drop it", block=block.label
            )
        self.expect(block, kind)
        if text:
            self.send(block, kind, text)

    def expect(self, block: Block, kind: Kind) -> bool:
        if block.kind != kind:
            self.breach(
                f"treats $block as {WORDS[kind]}, but it is {WORDS[block.kind]}", block=block.label
            )
        return block.kind == kind

    def send(
        self,
        block: Block,
        kind: Kind,
        text: str,
        call_id: str | None = None,
        name: str | None = None,
    ) -> None:
        if text and kind == block.kind:
            block.fragments.append(text)
        if kind != "call":
            self._texts[kind] += text
            return
        if block.index is None:
            block.index = len(self.calls)
            self.calls.append(block)
        self._deltas.append(CallDelta(block.index, call_id, name, text))

    def close(self, block: Block) -> None:
        if block not in self.open and not block.adopted:
            self.breach("closes $block a second time", block=block.label)
        self.open.pop(block, None)
        self._release(block)

    def end(self, *, whole: bool) -> None:
        """A reply that is not whole may leave its blocks open."""
        if self.open and whole:
            label = next(iter(self.open)).label
            self.breach(
                "comes while $block is open, so clients that wait for its end lose it", block=label
            )
        for block in self.open:
            self._release(block)
        self.open = {}
        self._ended_by = self._ended_by or self.event

    def _release(self, block: Block) -> None:
        if block.held and not block.fragments:
            self.send(block, "call", block.held)
