"""Decodes OpenAI's Responses API (`/v1/responses`). `blocks.py` shows the order of its events.

This API sends each text several times: as deltas, and then in full in the text's `.done` event, in
`response.output_item.done` and in the event that ends the stream. The decoder compares the deltas
with those final texts, which finds lost and extra text without any token IDs.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

from streamcheck.model.message import Message, message
from streamcheck.model.stream import Chunk, ChunkChoice
from streamcheck.wire.blocks import Block, BlockKind, BlockTracker, index_quotation
from streamcheck.wire.dialects import EventDecoder
from streamcheck.wire.final_text import Mismatch, compare_with_final_text
from streamcheck.wire.finish_reasons import standard_finish_reason
from streamcheck.wire.payloads import (
    EMPTY_ROLE,
    Logprob,
    arguments_text,
    error_message,
    has_refusal,
    is_bare_error,
    logprob_tokens,
    text_of,
)
from streamcheck.wire.requests import chat_function, dicts_in, with_renamed_keys


class _Item(msgspec.Struct, gc=False):
    """An output item, which `blocks.py` calls a block."""

    type: str | None = None
    id: str | None = None
    call_id: str | None = None
    name: str | None = None
    arguments: Any = None
    content: Any = None
    summary: Any = None
    role: str | None = None
    phase: str | None = None

    @property
    def kind(self) -> BlockKind:
        return _ITEM_KINDS.get(self.type, "other")

    @property
    def text(self) -> str:
        if self.kind == "call":
            return arguments_text(self.arguments)
        return text_of(self.content) or text_of(self.summary)


class _TokenDetails(msgspec.Struct, gc=False):
    reasoning_tokens: int | None = None


class _Usage(msgspec.Struct, gc=False):
    output_tokens: int | None = None
    output_tokens_details: _TokenDetails | None = None


class _Response(msgspec.Struct, gc=False):
    model: str | None = None
    status: str | None = None
    incomplete_details: dict[str, Any] | None = None
    output: list[_Item] | None = None
    usage: _Usage | None = None
    error: Any = None

    @property
    def incomplete_reason(self) -> str | None:
        reason = (self.incomplete_details or {}).get("reason")
        return reason if isinstance(reason, str) else None


_Part = tuple[int | None, int | None]
"""Which of an item's texts an event is about: its `content_index` and its `summary_index`."""


class _Event(msgspec.Struct, gc=False):
    type: str = ""
    response: _Response | None = None
    item: _Item | None = None
    item_id: str | None = None
    call_id: str | None = None
    output_index: int | None = None
    content_index: int | None = None
    summary_index: int | None = None
    annotation_index: int | None = None
    delta: Any = None
    text: Any = None
    refusal: Any = None
    arguments: Any = None
    logprobs: list[Logprob] | None = None
    error: Any = None

    @property
    def part(self) -> _Part:
        return self.content_index, self.summary_index


_parse_event = msgspec.json.Decoder(_Event).decode
_ITEM_KINDS: dict[str | None, BlockKind] = {
    "reasoning": "reasoning",
    "message": "content",
    "function_call": "call",
}
_TEXT_EVENT_KINDS: dict[str, BlockKind] = {
    "response.output_text": "content",
    "response.refusal": "content",
    "response.reasoning": "reasoning",
    "response.reasoning_text": "reasoning",
    "response.reasoning_summary_text": "reasoning",
    "response.function_call_arguments": "call",
}
"""Maps an event type, without its ".delta" or ".done", to the kind of text that it carries."""
_ENDING_EVENTS = {f"response.{status}": status for status in ("completed", "incomplete", "failed")}
"""Maps each event type that ends a stream to the status that it stands for."""
_INCOMPLETE_WITHIN_TOKEN_LIMIT = ("content_filter", "abort", "error", "max_messages", "steered")


class _Decoder:
    def __init__(self) -> None:
        self._tracker = BlockTracker()
        self._blocks_by_id: dict[str, Block] = {}
        """Each item's block, under both its `id` and its `call_id`."""
        self._blocks_by_output_index: dict[int | None, Block] = {}
        self._blocks_without_id: set[Block] = set()
        self._content_part_is_done: dict[tuple[Block, int], bool] = {}
        """For each block and `content_index` seen so far, whether its done event has come."""
        self._open_parts: dict[Block, dict[_Part, list[str]]] = defaultdict(dict)
        """The deltas of each text whose done event has not come. Several can be open at once."""
        self._streamed: dict[BlockKind, list[str]] = {"reasoning": [], "content": []}
        """All that the deltas have sent in each channel, across blocks."""
        self._mismatch_reported = False
        """Later events repeat the same final text, so only the first mismatch is reported."""

    def __call__(self, number: int, data: bytes, at: float | None) -> Chunk:
        event = _parse_event(data)
        is_known = event.type.startswith("response.")
        # If steering fails, only the client's extra input is refused, and the reply goes on.
        has_error = event.error and event.type != "response.steer.failed"
        is_error = has_error or event.type in ("error", "response.error")
        if is_error or (not is_known and is_bare_error(data)):
            return Chunk(number, at=at, error=error_message(data), raw=data)
        if not is_known:  # A keepalive, for example.
            return Chunk(number, at=at, raw=data)
        response = event.response or _Response()
        self._tracker.start_event(event.type, number)
        finish_reason = None
        if ending := _ENDING_EVENTS.get(event.type):
            # A server may send `response.completed` with another status, such as "incomplete".
            status = response.status if ending == "completed" else ending
            finish_reason = self._on_stream_end(response, status)
        else:
            self._dispatch(event)
        delta, findings = self._tracker.finish_event()
        self._streamed["reasoning"].append(delta.reasoning)
        self._streamed["content"].append(delta.content)
        # A done event repeats the logprobs of the deltas.
        logprobs = logprob_tokens(event.logprobs or ()) if event.delta is not None else ()
        usage = (response.usage if ending else None) or _Usage()
        choice = ChunkChoice(
            chunk=number,
            choice=0,
            delta=delta,
            finish_reason=finish_reason,
            native_finish_reason=response.incomplete_reason if ending else None,
            logprobs=logprobs or None,
            is_refusal=bool(delta.content) and _is_refusal(event),
        )
        return Chunk(
            number,
            choices=(choice,),
            at=at,
            error=error_message(data) if response.error else None,
            completion_tokens=usage.output_tokens,
            model=response.model,
            raw=data,
            opens_stream=event.type == "response.created",
            closes_stream=bool(ending),
            closed_call=self._tracker.closed_call,
            findings=findings,
            has_other_output=self._tracker.has_other_output,
            has_reasoning_block=self._tracker.has_reasoning_block,
            precedes_answer=self._tracker.answer_start == number or _opens_final_answer(event),
            reasoning_tokens=(usage.output_tokens_details or _TokenDetails()).reasoning_tokens,
        )

    def _dispatch(self, event: _Event) -> None:
        """Handle an event that does not end the stream. Other types than these are ignored."""
        prefix, _, action = event.type.rpartition(".")
        kind = _TEXT_EVENT_KINDS.get(prefix)
        if kind and action == "delta":
            self._on_text_delta(event, kind)
        elif kind and action == "done":
            self._on_text_done(event, kind)
        elif event.type == "response.created":
            self._tracker.start_stream()
        elif event.type == "response.content_part.added":
            block = self._block_for(event, "content")
            self._content_part_is_done[block, event.content_index or 0] = False
        elif event.type == "response.output_item.added" and event.item:
            self._on_item_added(event.item, event.output_index)
        elif event.type == "response.output_item.done" and event.item:
            self._on_item_done(event, event.item)
        elif prefix == "response.output_text.annotation" and event.annotation_index is None:
            self._tracker.note("an annotation has no annotation_index, which clients validate")

    def _on_item_added(self, item: _Item, output_index: int | None) -> None:
        tracker, item_id = self._tracker, item.id or item.call_id
        label = _label(item_id, output_index)
        if item_id in self._blocks_by_id and item.kind != "other":
            tracker.report_out_of_order(
                "opens $item a second time, so clients mix the two up", item=label
            )
        if output_index is None:
            tracker.note("an item has no output_index, which some clients use to find it")
        elif output_index in self._blocks_by_output_index:
            tracker.note(
                "an item reuses an earlier output_index, which some clients use to find it"
            )
        if item.role == "":
            tracker.note(EMPTY_ROLE)
        block = tracker.open_block(label, item.kind)
        block.output_index = output_index
        self._blocks_by_output_index[output_index] = block
        self._blocks_by_id |= {key: block for key in (item.call_id, item.id) if key}
        if not item.id:
            self._blocks_without_id.add(block)
        if item.kind == "call":
            tracker.start_call(block, item.call_id, item.name, item.text)

    def _block_for(self, event: _Event, kind: BlockKind) -> Block:
        """Return the block that an event refers to, or a new one of this kind if there is none.

        Servers differ in how they refer to an item. So this tries the event's IDs, then its
        `output_index`, and then, if the event has no index, the most recent open block.
        """
        item = event.item
        ids = (item.id, item.call_id) if item else (event.item_id, event.call_id)
        for key in ids:
            if key in self._blocks_by_id:
                return self._blocks_by_id[key]
        unknown_id = ids[0] or ids[1]
        by_position = self._blocks_by_output_index.get(event.output_index)
        if not by_position and event.output_index is None:
            by_position = next(reversed(self._tracker.open_blocks), None)
        if by_position and (not unknown_id or by_position in self._blocks_without_id):
            return by_position
        block = self._tracker.unopened_block(_label(unknown_id, event.output_index), kind)
        # The unknown ID has been reported. If only the ID is wrong, keep the item's text together.
        if by_position and by_position.kind == kind and by_position in self._tracker.open_blocks:
            return by_position
        self._blocks_by_output_index.setdefault(event.output_index, block)
        if unknown_id:
            self._blocks_by_id[unknown_id] = block
        return block

    def _on_text_delta(self, event: _Event, kind: BlockKind) -> None:
        tracker, block = self._tracker, self._block_for(event, kind)
        content_part = block, event.content_index or 0
        # `add_delta` reports a block that is closed or of another kind.
        if kind == block.kind and block in tracker.open_blocks:
            if self._content_part_is_done.get(content_part):
                tracker.report_out_of_order(
                    "comes after the done event for the same text of $item", item=block.label
                )
            elif kind == "content" and content_part not in self._content_part_is_done:
                self._content_part_is_done[content_part] = False
                tracker.report_out_of_order(
                    "is for a content part that was never added, so OpenAI's SDKs fail", "warning"
                )
            elif (
                None not in (event.output_index, block.output_index)
                and event.output_index != block.output_index
            ):
                tracker.report_out_of_order(
                    "has a different output_index from $item", "warning", item=block.label
                )
        text = text_of(event.delta)
        tracker.add_delta(block, kind, text)
        if text and kind == block.kind:
            self._open_parts[block].setdefault(event.part, []).append(text)

    def _on_text_done(self, event: _Event, kind: BlockKind) -> None:
        block = self._block_for(event, kind)
        if kind != "reasoning":  # Reasoning summaries have no `content_index` to identify them.
            self._content_part_is_done[block, event.content_index or 0] = True
        if block.kind != "other" and self._tracker.check_kind(block, kind):
            final = text_of(event.text or event.refusal) or arguments_text(event.arguments)
            # The event has all of a call's arguments, but only one part of a text.
            deltas = block.texts if kind == "call" else self._close_part(block, event.part)
            self._check_final_text(block, final, deltas)

    def _close_part(self, block: Block, part: _Part) -> list[str]:
        """Return a text's deltas. If the server's indexes disagree, take the oldest open text."""
        open_parts = self._open_parts[block]
        return open_parts.pop(part if part in open_parts else next(iter(open_parts), part), [])

    def _on_item_done(self, event: _Event, item: _Item) -> None:
        tracker, block = self._tracker, self._block_for(event, item.kind)
        if "other" not in (block.kind, item.kind) and tracker.check_kind(block, item.kind):
            if item.kind == "call":
                self._check_call_identity(block, item)
            # The deltas may be a summary of the item's reasoning, or the other way round.
            if item.text and not (item.kind == "reasoning" and block.texts):
                self._check_final_text(block, item.text, block.texts)
        tracker.close_block(block)

    def _check_call_identity(self, block: Block, item: _Item) -> None:
        """Report a name or an ID that the done item changes, and deliver one that is new."""
        for text, first, last in (
            ('a call\'s name changes from "$first" to "$last" at its end', block.name, item.name),
            (
                'a call\'s ID changes from "$first" to "$last" at its end',
                block.call_id,
                item.call_id,
            ),
        ):
            if first and last and first != last:
                self._tracker.report(
                    "call-identity", "error", message(text, first=first, last=last)
                )
        new_id = None if block.call_id else item.call_id
        new_name = None if block.name else item.name
        if new_id or new_name:
            self._tracker.deliver(block, "call", "", new_id, new_name)
            block.call_id, block.name = block.call_id or new_id, block.name or new_name

    def _check_final_text(self, block: Block, final: str, deltas: list[str]) -> None:
        """Compare a done event's text with its deltas.

        If there were no such deltas, the server sends this text only in the done event, so it is
        delivered from there.
        """
        tracker = self._tracker
        if not deltas:
            if final:
                tracker.deliver(block, block.kind, final)
        elif not (block.never_opened or self._mismatch_reported):
            streamed = "".join(deltas)
            if mismatch := compare_with_final_text(block.kind, streamed, final, tracker.event_name):
                self._mismatch_reported = True
                tracker.report(mismatch.rule, "error", mismatch.description)

    def _on_stream_end(self, response: _Response, status: str | None) -> str:
        """Compare the final response with all that was streamed, and return the finish reason."""
        tracker = self._tracker
        finish_reason = _finish_reason(response, status, has_calls=bool(tracker.calls))
        tracker.end_stream(complete=finish_reason in ("stop", "tool_calls"))
        if not (tracker.stream_started and response.output) or finish_reason == "error":
            return finish_reason
        self._check_final_identities([item for item in response.output if item.kind == "call"])
        if not self._mismatch_reported:
            for rule, description in self._final_output_mismatches(response.output):
                # Servers parse the reply again for this event, so the deltas may be the right ones.
                tracker.report(rule, "warning", description)
        return finish_reason

    def _pair_with_streamed(self, final_calls: list[_Item]) -> Iterator[tuple[Block, _Item]]:
        """Pair each call in the final response with the streamed one: by an ID, or by position."""
        streamed = self._tracker.calls
        for position, item in enumerate(final_calls):
            by_id = (self._blocks_by_id.get(key or "") for key in (item.id, item.call_id))
            if block := next((each for each in by_id if each and each.kind == "call"), None):
                yield block, item
            elif len(final_calls) == len(streamed):
                yield streamed[position], item

    def _check_final_identities(self, final_calls: list[_Item]) -> None:
        """Clients run the streamed call, but take the next turn's history from this event."""
        for block, item in self._pair_with_streamed(final_calls):
            for what, streamed, final in (
                ("ID", block.call_id, item.call_id),
                ("name", block.name, item.name),
            ):
                if streamed and final and streamed != final:
                    text = (
                        f'a call was streamed with the {what} "$streamed", but $event has "$final"'
                        ", so its result does not match the call in the next request"
                    )
                    event = self._tracker.event_name
                    description = message(text, streamed=streamed, final=final, event=event)
                    self._tracker.report("call-identity", "error", description)

    def _final_output_mismatches(self, output: list[_Item]) -> Iterator[Mismatch]:
        """Yield the differences in the text, and in the calls' number and arguments."""
        event_name, streamed_calls = self._tracker.event_name, self._tracker.calls
        for kind, texts in self._streamed.items():
            items = [item for item in output if item.kind == kind]
            # A server need not stream its reasoning, and may stream only a summary of it.
            if kind == "reasoning" and (not any(texts) or any(item.summary for item in items)):
                continue
            streamed, final = "".join(texts), "".join(item.text for item in items)
            if final and (mismatch := compare_with_final_text(kind, streamed, final, event_name)):
                yield mismatch
        final_calls = [item for item in output if item.kind == "call"]
        if len(final_calls) > len(streamed_calls):
            name = final_calls[len(streamed_calls)].name or Message("a tool")
            text = "$event has a call to $name that was never streamed"
            yield Mismatch("lost-call", message(text, event=event_name, name=name))
        if len(final_calls) != len(streamed_calls):
            return
        for block, item in self._pair_with_streamed(final_calls):
            streamed = "".join(block.texts)
            if mismatch := compare_with_final_text("call", streamed, item.text, event_name):
                yield mismatch


def _is_refusal(event: _Event) -> bool:
    in_item = event.item is not None and has_refusal(event.item.content)
    return in_item or event.type.startswith("response.refusal.")


def _opens_final_answer(event: _Event) -> bool:
    """A model may send messages in the phase "commentary" before its answer."""
    is_final = event.item is not None and event.item.phase == "final_answer"
    return is_final and event.type == "response.output_item.added"


def _label(item_id: str | None, output_index: int | None) -> Message:
    if item_id:
        return message('item "$id"', id=item_id)
    return message("item $index", index=index_quotation(output_index))


def _finish_reason(response: _Response, status: str | None, *, has_calls: bool) -> str:
    """Return the finish reason of chat completions that corresponds to a response's status."""
    if status == "incomplete":
        reason = standard_finish_reason(response.incomplete_reason)
        return reason if reason in _INCOMPLETE_WITHIN_TOKEN_LIMIT else "length"
    if status in ("failed", "cancelled"):
        return "error" if status == "failed" else "abort"
    return "tool_calls" if has_calls else "stop"


def decoder() -> EventDecoder:
    return _Decoder()


def decode_reply(body: bytes) -> Chunk:
    response, tracker = msgspec.json.decode(body, type=_Response), BlockTracker()
    if response.error:
        return Chunk(0, error=error_message(body))
    for item in response.output or ():
        if item.kind != "other":
            block = Block(Message(""), item.kind)
            tracker.deliver(block, item.kind, item.text, item.call_id, item.name)
    delta, _ = tracker.finish_event()
    finish_reason = _finish_reason(response, response.status, has_calls=bool(tracker.calls))
    choice = ChunkChoice(chunk=0, choice=0, delta=delta, finish_reason=finish_reason)
    usage, kinds = response.usage or _Usage(), {item.kind for item in response.output or ()}
    return Chunk(
        0,
        choices=(choice,),
        completion_tokens=usage.output_tokens,
        reasoning_tokens=(usage.output_tokens_details or _TokenDetails()).reasoning_tokens,
        model=response.model,
        raw=body,
        has_other_output="other" in kinds,
        has_reasoning_block="reasoning" in kinds,
    )


def as_chat(body: Mapping[str, Any]) -> dict[str, Any]:
    chat = with_renamed_keys(body, max_output_tokens="max_tokens")
    if "input" in chat:
        value, system = chat.pop("input"), chat.pop("instructions", None)
        items = [{"role": "user", "content": value}] if isinstance(value, str) else dicts_in(value)
        if system:
            items.insert(0, {"role": "system", "content": system})
        chat["messages"] = [each for item in items if (each := _chat_message(item))]
    tools = dicts_in(body.get("tools"))
    functions = [tool for tool in tools if tool.get("type", "function") == "function"]
    if tools:
        chat["tools"] = [tool if "function" in tool else _chat_tool(tool) for tool in functions]
    match body.get("tool_choice"):
        case {"type": "function", "name": name}:
            chat["tool_choice"] = chat_function(name=name)
        case {"type": "allowed_tools", "mode": mode, "tools": allowed}:
            named = [tool if "function" in tool else _chat_tool(tool) for tool in dicts_in(allowed)]
            choice = {"mode": mode, "tools": named}
            chat["tool_choice"] = {"type": "allowed_tools", "allowed_tools": choice}
        case "required" if len(functions) < len(tools):
            # A built-in tool, such as web search, satisfies `tool_choice` with no call.
            chat["tool_choice"] = "auto"
    match body.get("reasoning"):
        case {"effort": str(effort)}:
            chat["reasoning_effort"] = effort
    match chat.pop("text", None):
        case {"format": {"type": "json_schema", **schema}}:
            chat["response_format"] = {"type": "json_schema", "json_schema": schema}
        case {"format": dict(response_format)}:
            chat["response_format"] = response_format
    return chat


def _chat_tool(tool: Mapping[str, Any]) -> dict[str, Any]:
    return chat_function(**{name: value for name, value in tool.items() if name != "type"})


def _chat_message(item: Mapping[str, Any]) -> dict[str, Any] | None:
    match item:
        case {"role": role}:
            return {"role": role, "content": text_of(item.get("content"))}
        case {"type": "function_call"}:
            call = chat_function(name=item.get("name"), arguments=item.get("arguments"))
            return {"role": "assistant", "tool_calls": [{"id": item.get("call_id"), **call}]}
        case {"type": "reasoning"} if text := text_of(item.get("content") or item.get("summary")):
            return {"role": "assistant", "reasoning_content": text}
        case {"type": "function_call_output"}:
            text = text_of(item.get("output"))
            return {"role": "tool", "tool_call_id": item.get("call_id"), "content": text}
    return None
