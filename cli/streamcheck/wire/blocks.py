"""Follows the blocks of a Responses or Messages stream, and checks the order of their events.

Both APIs divide a reply into blocks, which Responses calls output items. A block holds one kind of
output: reasoning, content or one tool call. The events must come in this order:

    stage               Messages               Responses                       BlockTracker
    the stream starts   message_start          response.created                start_stream
      a block opens     content_block_start    response.output_item.added      open_block
      it gets deltas    content_block_delta    response.output_text.delta, …   add_delta
      it closes         content_block_stop     response.output_item.done       close_block
    the stream ends     message_stop           response.completed, …           end_stream

For each event, the dialect's decoder calls `start_event`, then the method for that stage, and then
`finish_event`. That returns the event as a chat-style `Delta`, together with its findings.

An event in the wrong order gets an `event-order` finding, but its text is still delivered, as a
forgiving client would deliver it. So the other rules do not also report that text as lost.
"""

import re
from dataclasses import dataclass, field
from typing import Literal

from streamcheck.model.finding import Finding, Severity
from streamcheck.model.message import Message, message
from streamcheck.wire.payloads import json_or_none
from streamcheck_parsers.boundary import CallDelta, Delta

# The shape of an event type, such as "response.output_text.delta". It cannot contain a `$`.
_EVENT_TYPE = re.compile(r"[a-z_.]{1,60}")

BlockKind = Literal["reasoning", "content", "call", "other"]
"""What a block holds. "other" is not checked: it is a web search by the server, for example."""

_KIND_DESCRIPTIONS: dict[BlockKind, Message] = {
    "reasoning": Message("reasoning"),
    "content": Message("text"),
    "call": Message("a call"),
    "other": Message("something else"),
}


def index_quotation(index: int | None) -> Message:
    """Wrap a block's index for a finding. It is no user data, so `report --redact` keeps it."""
    return Message(str(index))


@dataclass(eq=False)
class Block:
    label: Message
    """What a finding calls the block, such as `block 2` or `item "msg_1"`."""
    kind: BlockKind
    never_opened: bool = False
    """The block's opening event was not seen, so its first deltas may be missing too."""
    output_index: int | None = None
    """In Responses, the position among all the blocks that the server gave it."""
    call_index: int | None = None
    """The block's position among the tool calls, which is `index` in chat completions."""
    name: str | None = None
    call_id: str | None = None
    initial_arguments: str = ""
    """A complete JSON object that came with a call's opening event. It is often the placeholder
    `{}`, so it counts as the arguments only if no delta follows."""
    texts: list[str] = field(default_factory=list)
    """The pieces of text that the block has delivered so far."""


class BlockTracker:
    """The state of one stream's blocks, and what the current event adds to the reply."""

    def __init__(self) -> None:
        self.stream_started = False
        """Whether the stream's first event was seen. An excerpt may lack it."""
        self.has_other_output = False
        """Whether a block of the kind "other" has opened."""
        self.has_reasoning_block = False
        self.answer_start = 0
        """The number of the latest chunk before which any content was not the final answer."""
        self.closed_call: int | None = None
        """The position of the tool call that the current event closes."""
        self.calls: list[Block] = []
        self.open_blocks: dict[Block, None] = {}
        """A set that keeps the order in which the blocks opened."""
        self._ending_event: str | Message | None = None
        """The name of the event that ended the stream."""

        # These describe the current event.
        self._event_type = ""
        self._chunk_number = 0
        self._channel_texts = {"reasoning": "", "content": ""}
        self._call_deltas: list[CallDelta] = []
        self._findings: list[Finding] = []

    def start_event(self, event_type: str, chunk_number: int) -> None:
        self._event_type, self._chunk_number = event_type, chunk_number
        self.closed_call = None
        if self._ending_event:
            self.report_out_of_order(
                "comes after $ending, where clients stop reading", ending=self._ending_event
            )

    def finish_event(self) -> tuple[Delta, tuple[Finding, ...]]:
        """Return the delta and the findings that were collected since the previous call."""
        texts = self._channel_texts
        delta = Delta(texts["reasoning"], texts["content"], tuple(self._call_deltas))
        findings = tuple(self._findings)
        self._channel_texts = {"reasoning": "", "content": ""}
        self._call_deltas, self._findings = [], []
        return delta, findings

    @property
    def event_name(self) -> str | Message:
        """The current event's type, for use as a quotation in a finding.

        `report --redact` masks a quoted string, but not a nested `Message`. A name that has the
        shape of an event type is the API's and not the user's, so it is wrapped to stay readable.
        """
        name = self._event_type
        return Message(name) if _EVENT_TYPE.fullmatch(name) else name

    def report(self, rule: str, severity: Severity, description: Message) -> None:
        """Attach a finding to the current event."""
        self._findings.append(Finding(rule, severity, self._chunk_number, description))

    def note(self, text: str | Message) -> None:
        """Attach a `compat` note to the current event."""
        self.report("compat", "note", Message(text) if isinstance(text, str) else text)

    def report_out_of_order(
        self, problem: str, severity: Severity = "error", **quoted: str | Message
    ) -> None:
        """Attach an `event-order` finding that reads "<the event's name> <problem>".

        `problem` is a `Message` template, so text from the stream must be passed in `quoted`.
        """
        description = message("$event " + problem, event=self.event_name, **quoted)
        self.report("event-order", severity, description)

    def start_stream(self) -> None:
        if self.stream_started and not self._ending_event:
            self.report_out_of_order("comes a second time, so clients restart the reply")
        self.stream_started = True

    def open_block(self, label: Message, kind: BlockKind) -> Block:
        if self.open_blocks:
            self.note("a block opens while another is still open, which some clients cannot follow")
        block = Block(label, kind)
        if kind == "other":
            self.has_other_output = True
            self.answer_start = self._chunk_number
        elif kind == "reasoning":
            self.has_reasoning_block = True
        self.open_blocks[block] = None
        return block

    def unopened_block(self, label: Message, kind: BlockKind, *, is_new: bool = False) -> Block:
        """Create the block for an event that refers to a block that was never opened.

        An excerpt may begin in the middle of a block. So that is reported only if the stream's
        start was seen, or if the block `is_new`: it comes after one whose start was seen.
        """
        if self.stream_started or is_new:
            self.report_out_of_order(
                "is for $block, which was never opened, so clients fail or drop it", block=label
            )
        return Block(label, kind, never_opened=True)

    def start_call(
        self, block: Block, call_id: str | None, name: str | None, arguments: str
    ) -> None:
        """Deliver the ID, the name and the arguments that a tool call's opening event has."""
        block.call_id, block.name = call_id or None, name or None
        if isinstance(json_or_none(arguments.encode()), dict):
            block.initial_arguments = arguments
            arguments = ""
        self.deliver(block, "call", arguments, block.call_id, block.name)

    def add_delta(self, block: Block, kind: BlockKind, text: str) -> None:
        """Deliver a delta's text, and check that its block is open and of the same kind."""
        if block.kind == "other":
            return
        if block not in self.open_blocks and not block.never_opened:
            self.report_out_of_order(
                "is for $block, which has closed, so clients fail or drop it", block=block.label
            )
        self.check_kind(block, kind)
        if text:
            self.deliver(block, kind, text)

    def check_kind(self, block: Block, kind: BlockKind) -> bool:
        """Return whether the block is of the kind that the event implies, and report it if not."""
        if block.kind != kind:
            self.report_out_of_order(
                "treats $block as $implied, but it is $actual",
                block=block.label,
                implied=_KIND_DESCRIPTIONS[kind],
                actual=_KIND_DESCRIPTIONS[block.kind],
            )
        return block.kind == kind

    def deliver(
        self,
        block: Block,
        kind: BlockKind,
        text: str,
        call_id: str | None = None,
        name: str | None = None,
    ) -> None:
        """Add text, or a call's ID and name, to the current event's delta. Nothing is checked."""
        if text and kind == block.kind:
            block.texts.append(text)
        if kind != "call":
            self._channel_texts[kind] += text
            return
        if block.call_index is None:
            block.call_index = len(self.calls)
            self.calls.append(block)
        self._call_deltas.append(CallDelta(block.call_index, call_id, name, text))

    def close_block(self, block: Block) -> None:
        if block not in self.open_blocks and not block.never_opened:
            self.report_out_of_order("closes $block a second time", block=block.label)
        self.open_blocks.pop(block, None)
        self._deliver_initial_arguments(block)
        self.closed_call = block.call_index

    def end_stream(self, *, complete: bool) -> None:
        """End the stream. Blocks may still be open only if the reply is not `complete`."""
        if self.open_blocks and complete:
            self.report_out_of_order(
                "comes while $block is open, so clients that wait for its end lose it",
                block=next(iter(self.open_blocks)).label,
            )
        for block in self.open_blocks:
            self._deliver_initial_arguments(block)
        self.open_blocks = {}
        self._ending_event = self._ending_event or self.event_name

    def _deliver_initial_arguments(self, block: Block) -> None:
        if block.initial_arguments and not block.texts:
            self.deliver(block, "call", block.initial_arguments)
