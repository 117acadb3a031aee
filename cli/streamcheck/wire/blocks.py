"""The life cycle that Responses and Messages share.

A stream begins, then blocks of one kind each (Responses calls them items) open, get deltas and
close, and the stream ends. A breach is noted as a flaw, and its text is still delivered, as a
forgiving client would deliver it. What one event adds is gathered until `take`.
"""

from dataclasses import dataclass, field
from typing import Literal

from streamcheck.model.stream import Flaw, Severity
from streamcheck.model.wording import shorten
from streamcheck.wire.payloads import value_of
from streamcheck_parsers.boundary import CallDelta, Delta

Kind = Literal["reasoning", "content", "call", "other"]
WORDS = {"reasoning": "reasoning", "content": "text", "call": "a call", "other": "something else"}


@dataclass(eq=False)
class Block:
    label: str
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
        self.begun = False
        self.has_other = False
        """Some block is in no channel."""
        self.calls: list[Block] = []
        self.open: dict[Block, None] = {}
        self._ended_by = ""
        self._texts = {"reasoning": "", "content": ""}
        self._deltas: list[CallDelta] = []
        self._flaws: list[Flaw] = []

    def take(self) -> tuple[Delta, tuple[Flaw, ...]]:
        delta = Delta(self._texts["reasoning"], self._texts["content"], tuple(self._deltas))
        flaws = tuple(self._flaws)
        self._texts, self._deltas, self._flaws = {"reasoning": "", "content": ""}, [], []
        return delta, flaws

    def flaw(self, rule: str, severity: Severity, message: str) -> None:
        self._flaws.append(Flaw(rule, severity, message))

    def breach(self, what: str, severity: Severity = "error") -> None:
        self.flaw("event-order", severity, f"{shorten(self.event)} {what}")

    def start_event(self, event: str) -> None:
        self.event = event
        if self._ended_by:
            self.breach(f"comes after {self._ended_by}, where clients stop reading")

    def begin(self) -> None:
        if self.begun and not self._ended_by:
            self.breach("comes a second time, so clients start the reply anew")
        self.begun = True

    def start(self, label: str, kind: Kind) -> Block:
        if self.open:
            message = "a block opens before the last has closed, which some clients cannot follow"
            self.flaw("compat", "note", message)
        block = Block(label, kind)
        self.has_other |= kind == "other"
        self.open[block] = None
        return block

    def adopt(self, label: str, kind: Kind) -> Block:
        """Make up the block for an event that names one which never opened."""
        if self.begun:
            self.breach(f"is for {label}, which was never opened, so clients fail or drop it")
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
            self.breach(f"is for {block.label}, which has closed, so clients fail or drop it")
        self.expect(block, kind)
        if text:
            self.send(block, kind, text)

    def expect(self, block: Block, kind: Kind) -> bool:
        if block.kind != kind:
            self.breach(f"treats {block.label} as {WORDS[kind]}, but it is {WORDS[block.kind]}")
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
            self.breach(f"closes {block.label} a second time")
        self.open.pop(block, None)
        self._release(block)

    def end(self, *, whole: bool) -> None:
        """A reply that is not whole may leave its blocks open."""
        if self.open and whole:
            label = next(iter(self.open)).label
            self.breach(f"comes while {label} is open, so clients that wait for its end lose it")
        for block in self.open:
            self._release(block)
        self.open = {}
        self._ended_by = self._ended_by or self.event

    def _release(self, block: Block) -> None:
        if block.held and not block.fragments:
            self.send(block, "call", block.held)
