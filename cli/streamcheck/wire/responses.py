"""OpenAI's Responses. Most of what it streams it also states whole, so the two are compared."""

from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

from streamcheck.model.message import Message, message
from streamcheck.model.stream import Chunk, ChunkChoice
from streamcheck.wire.blocks import Block, Blocks, Kind
from streamcheck.wire.dialects import Decode
from streamcheck.wire.payloads import (
    Logprob,
    arguments_text,
    error_message,
    logprob_tokens,
    text_of,
)
from streamcheck.wire.requests import function, objects, renamed
from streamcheck.wire.restating import difference


class _Item(msgspec.Struct, gc=False):
    type: str | None = None
    id: str | None = None
    call_id: str | None = None
    name: str | None = None
    arguments: Any = None
    content: Any = None
    summary: Any = None

    @property
    def kind(self) -> Kind:
        return _ITEMS.get(self.type, "other")

    @property
    def text(self) -> str:
        if self.kind == "call":
            return arguments_text(self.arguments)
        return text_of(self.content) or text_of(self.summary)


class _Details(msgspec.Struct, gc=False):
    reasoning_tokens: int | None = None


class _Usage(msgspec.Struct, gc=False):
    output_tokens: int | None = None
    output_tokens_details: _Details | None = None


class _Response(msgspec.Struct, gc=False):
    model: str | None = None
    status: str | None = None
    incomplete_details: dict[str, Any] | None = None
    output: list[_Item] | None = None
    usage: _Usage | None = None
    error: Any = None


class _Event(msgspec.Struct, gc=False):
    type: str = ""
    response: _Response | None = None
    item: _Item | None = None
    item_id: str | None = None
    call_id: str | None = None
    output_index: int | None = None
    content_index: int | None = None
    delta: Any = None
    text: Any = None
    refusal: Any = None
    arguments: Any = None
    logprobs: list[Logprob] | None = None
    error: Any = None


_read = msgspec.json.Decoder(_Event).decode
_ITEMS: dict[str | None, Kind] = {
    "reasoning": "reasoning",
    "message": "content",
    "function_call": "call",
}
_TEXTS: dict[str, Kind] = {
    "response.output_text": "content",
    "response.refusal": "content",
    "response.reasoning": "reasoning",
    "response.reasoning_text": "reasoning",
    "response.reasoning_summary_text": "reasoning",
    "response.function_call_arguments": "call",
}
_ENDS = {f"response.{status}": status for status in ("completed", "incomplete", "failed")}


class _Decoder:
    def __init__(self) -> None:
        self._blocks = Blocks()
        self._by_id: dict[str, Block] = {}
        self._by_place: dict[int | None, Block] = {}
        self._nameless: set[Block] = set()
        """The items that came without an `id`."""
        self._parts: dict[tuple[Block, int], bool] = {}
        """For each part of an item, whether its text is done."""
        self._stated: dict[Block, int] = {}
        """How many of an item's fragments a done event has vouched for."""
        self._sent: dict[Kind, list[str]] = {"reasoning": [], "content": []}
        self._differed = False

    def __call__(self, number: int, data: bytes, at: float | None) -> Chunk:
        event = _read(data)
        if event.type in ("error", "response.error") or event.error:
            return Chunk(number, at=at, error=error_message(data), raw=data)
        if not event.type.startswith("response."):
            return Chunk(number, at=at, raw=data)
        response = event.response or _Response()
        self._blocks.start_event(event.type, number)
        finish = None
        if ends := _ENDS.get(event.type):
            finish = self._end(response, response.status if ends == "completed" else ends)
        else:
            self._follow(event)
        delta, findings = self._blocks.take()
        self._sent["reasoning"].append(delta.reasoning)
        self._sent["content"].append(delta.content)
        # A done event repeats the logprobs of the deltas.
        logprobs = logprob_tokens(event.logprobs or ()) if event.delta is not None else ()
        usage = (response.usage if ends else None) or _Usage()
        return Chunk(
            number,
            (ChunkChoice(number, 0, delta, None, finish, None, logprobs or None),),
            at,
            error=error_message(data) if response.error else None,
            completion_tokens=usage.output_tokens,
            model=response.model,
            raw=data,
            opens_stream=event.type == "response.created",
            closes_stream=bool(ends),
            findings=findings,
            has_other_output=self._blocks.has_other,
            reasoning_tokens=(usage.output_tokens_details or _Details()).reasoning_tokens,
        )

    def _follow(self, event: _Event) -> None:
        subject, _, action = event.type.rpartition(".")
        kind = _TEXTS.get(subject)
        if kind and action == "delta":
            self._add(event, kind)
        elif kind and action == "done":
            block = self._find(event, kind)
            if kind != "reasoning":  # Its summaries have no content_index.
                self._parts[block, event.content_index or 0] = True
            if block.kind != "other" and self._blocks.expect(block, kind):
                stated = text_of(event.text or event.refusal) or arguments_text(event.arguments)
                self._restate(block, stated, 0 if kind == "call" else self._stated.get(block, 0))
        elif event.type == "response.created":
            self._blocks.begin()
        elif event.type == "response.content_part.added":
            self._parts[self._find(event, "content"), event.content_index or 0] = False
        elif event.type == "response.output_item.added" and event.item:
            self._start(event.item, event.output_index)
        elif event.type == "response.output_item.done" and event.item:
            self._close(event, event.item)

    def _start(self, item: _Item, place: int | None) -> Block:
        blocks, key = self._blocks, item.id or item.call_id
        if key in self._by_id and item.kind != "other":
            blocks.breach(
                "opens $item a second time, so clients mix the two up", item=_label(key, place)
            )
        if place is None or place in self._by_place:
            what = "no output_index" if place is None else "the output_index of an earlier one"
            blocks.report(
                "compat", "note", Message(f"an item has {what}, and some clients find items by it")
            )
        block = self._by_place[place] = blocks.start(_label(key, place), item.kind)
        block.place = place
        self._by_id |= {name: block for name in (item.call_id, item.id) if name}
        if not item.id:
            self._nameless.add(block)
        if item.kind == "call":
            blocks.start_call(block, item.call_id, item.name, item.text)
        return block

    def _find(self, event: _Event, kind: Kind) -> Block:
        named = event.item
        ids = (named.id, named.call_id) if named else (event.item_id, event.call_id)
        for key in ids:
            if key in self._by_id:
                return self._by_id[key]
        key = ids[0] or ids[1]
        placed = self._by_place.get(event.output_index)
        if not placed and event.output_index is None:
            placed = next(reversed(self._blocks.open), None)
        if placed and (not key or placed in self._nameless):
            return placed
        block = self._blocks.adopt(_label(key, event.output_index), kind)
        if placed and placed.kind == kind and placed in self._blocks.open:
            return placed
        self._by_place.setdefault(event.output_index, block)
        self._by_id |= {key: block} if key else {}
        return block

    def _add(self, event: _Event, kind: Kind) -> None:
        blocks, block = self._blocks, self._find(event, kind)
        part = block, event.content_index or 0
        if kind == block.kind and block in blocks.open:
            if self._parts.get(part):
                blocks.breach("comes after its done event, for $item", item=block.label)
            elif kind == "content" and part not in self._parts:
                self._parts[part] = False
                blocks.breach(
                    "is for a part that was never added, so OpenAI's SDKs fail", "warning"
                )
            elif (
                None not in (event.output_index, block.place) and event.output_index != block.place
            ):
                blocks.breach("has another output_index than $item", "warning", item=block.label)
        blocks.add(block, kind, text_of(event.delta))

    def _close(self, event: _Event, item: _Item) -> None:
        blocks, block = self._blocks, self._find(event, item.kind)
        if "other" not in (block.kind, item.kind) and blocks.expect(block, item.kind):
            if item.kind == "call":
                self._identify(block, item)
            # Reasoning may be stated in full and streamed in summary, or the other way round.
            if item.text and not (item.kind == "reasoning" and block.fragments):
                self._restate(block, item.text, 0)
        blocks.close(block)

    def _identify(self, block: Block, item: _Item) -> None:
        for what, first, last in (
            ("name", block.name, item.name),
            ("ID", block.call_id, item.call_id),
        ):
            if first and last and first != last:
                text = f'a call\'s {what} changes from "$first" to "$last" at its end'
                self._blocks.report("call-identity", "error", message(text, first=first, last=last))
        call_id = None if block.call_id else item.call_id
        name = None if block.name else item.name
        if call_id or name:
            self._blocks.send(block, "call", "", call_id, name)
            block.call_id, block.name = block.call_id or call_id, block.name or name

    def _restate(self, block: Block, stated: str, since: int) -> None:
        blocks = self._blocks
        if len(block.fragments) == since:
            if stated:
                blocks.send(block, block.kind, stated)
        elif not (block.adopted or self._differed) and (
            found := difference(
                block.kind, "".join(block.fragments[since:]), stated, blocks.event_name
            )
        ):
            self._differed = True
            blocks.report(found[0], "error", found[1])
        self._stated[block] = len(block.fragments)

    def _end(self, response: _Response, status: str | None) -> str:
        blocks = self._blocks
        finish = _finish(response, status, bool(blocks.calls))
        blocks.end(whole=finish in ("stop", "tool_calls"))
        if blocks.begun and response.output and not self._differed and finish != "error":
            for rule, description in self._differences(response.output):
                # Servers parse the reply again for this event, so it may be the wrong one.
                blocks.report(rule, "warning", description)
        return finish

    def _differences(self, output: list[_Item]) -> Iterator[tuple[str, Message]]:
        event, sent = self._blocks.event_name, self._blocks.calls
        for kind, fragments in self._sent.items():
            items = [item for item in output if item.kind == kind]
            if kind == "reasoning" and (not any(fragments) or any(i.summary for i in items)):
                continue
            stated = "".join(item.text for item in items)
            if stated and (found := difference(kind, "".join(fragments), stated, event)):
                yield found
        calls = [item for item in output if item.kind == "call"]
        if len(calls) > len(sent):
            name = calls[len(sent)].name or Message("a tool")
            text = "$event has a call to $name that was never streamed"
            yield "lost-call", message(text, event=event, name=name)
        for block, item in zip(sent, calls, strict=False) if len(calls) == len(sent) else ():
            if block.call_id and item.call_id and block.call_id != item.call_id:
                self._blocks.report(
                    "compat",
                    "note",
                    message("$event gives a call another ID than it had", event=event),
                )
            if found := difference("call", "".join(block.fragments), item.text, event):
                yield found


def _label(key: str | None, place: int | None) -> Message:
    return message('item "$id"', id=key) if key else Message(f"item {place}")


def _finish(response: _Response, status: str | None, has_calls: bool) -> str:
    if status == "incomplete":
        reason = (response.incomplete_details or {}).get("reason")
        return "content_filter" if reason == "content_filter" else "length"
    if status in ("failed", "cancelled"):
        return "error" if status == "failed" else "abort"
    return "tool_calls" if has_calls else "stop"


def decoder() -> Decode:
    return _Decoder()


def decode_reply(body: bytes) -> Chunk:
    response, blocks = msgspec.json.decode(body, type=_Response), Blocks()
    if response.error:
        return Chunk(0, error=error_message(body))
    for item in response.output or ():
        if item.kind != "other":
            blocks.send(
                Block(Message(""), item.kind), item.kind, item.text, item.call_id, item.name
            )
    part = ChunkChoice(
        0, 0, blocks.take()[0], None, _finish(response, response.status, bool(blocks.calls))
    )
    tokens = response.usage.output_tokens if response.usage else None
    return Chunk(0, (part,), completion_tokens=tokens, model=response.model, raw=body)


def as_chat(body: Mapping[str, Any]) -> dict[str, Any]:
    chat = renamed(body, max_output_tokens="max_tokens")
    if "input" in chat:
        given, system = chat.pop("input"), chat.pop("instructions", None)
        items = [{"role": "user", "content": given}] if isinstance(given, str) else objects(given)
        items[:0] = [{"role": "system", "content": system}] if system else []
        chat["messages"] = [each for item in items if (each := _message(item))]
    tools = objects(body.get("tools"))
    functions = [tool for tool in tools if tool.get("type", "function") == "function"]
    if tools:
        chat["tools"] = [tool if "function" in tool else _tool(tool) for tool in functions]
    match body.get("tool_choice"):
        case {"type": "function", "name": name}:
            chat["tool_choice"] = function(name=name)
        case "required" if len(functions) < len(tools):  # The use of another kind is no call.
            chat["tool_choice"] = "auto"
    match body.get("reasoning"):
        case {"effort": str(effort)}:
            chat["reasoning_effort"] = effort
    match chat.pop("text", None):
        case {"format": {"type": "json_schema", **schema}}:
            chat["response_format"] = {"type": "json_schema", "json_schema": schema}
        case {"format": dict(wanted)}:
            chat["response_format"] = wanted
    return chat


def _tool(tool: Mapping[str, Any]) -> dict[str, Any]:
    return function(**{name: value for name, value in tool.items() if name != "type"})


def _message(item: Mapping[str, Any]) -> dict[str, Any] | None:
    match item:
        case {"role": role}:
            return {"role": role, "content": text_of(item.get("content"))}
        case {"type": "function_call"}:
            call = function(name=item.get("name"), arguments=item.get("arguments"))
            return {"role": "assistant", "tool_calls": [{"id": item.get("call_id"), **call}]}
        case {"type": "function_call_output"}:
            text = text_of(item.get("output"))
            return {"role": "tool", "tool_call_id": item.get("call_id"), "content": text}
    return None
