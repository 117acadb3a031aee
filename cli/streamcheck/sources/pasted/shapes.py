"""Recognises what a parsed value is, and restates a part of a chunk or reply as chat completions.

Libraries wrap the same few things (text, reasoning, a tool call, a finish reason) under other
names. So there is no code for any one library. A value is recognised by its fields, the tables
below list the names that each field goes by, and a class name or a `type` only settles what the
fields leave open.
"""

import re
from collections.abc import Iterator, Mapping
from typing import Any, Literal, NamedTuple

from streamcheck.errors import StreamcheckError
from streamcheck.sources.pasted.values import Word
from streamcheck.wire.dialects import dialect_of, dialect_of_reply
from streamcheck.wire.payloads import arguments_text
from streamcheck.wire.requests import dicts_in

ShapeKind = Literal[
    "event",  # A whole event of a stream, in any dialect.
    "error",  # A server's error, which looks the same in every dialect.
    "reply",  # A whole non-streamed reply, in any dialect.
    "delta",  # A part of a chunk. This and the next three are restated as one of chat's `choices`.
    "message",  # A part of a non-streamed reply.
    "delta or message",  # Only its neighbours can tell which.
    "finish",  # A finish reason alone.
    "request",
    "other turn",  # A message of the user, the system or a tool.
    "repeat",  # A client's summary of what it has already printed.
    "string",  # A string that may hold any of these.
]

JOINED_BY = "joined_by"
"""In a form that has no index for calls, this field has what a call's fragments share instead."""

_CONTENT = ("content", "content_delta", "text", "text_delta", "delta")
_REASONING = ("reasoning", "reasoning_content", "thinking", "thinking_delta")
_CALL_LISTS = ("tool_call_chunks", "tool_calls", "tool_execution_requests")
_PART_LISTS = ("content", "parts", "blocks")
_CALL_NAME = ("name", "tool_name", "tool_name_delta")
_CALL_ARGUMENTS = ("arguments", "args", "args_delta", "args_text_delta", "input_text_delta")
_TYPED_CALL_ARGUMENTS = (*_CALL_ARGUMENTS, "input", "partial_json", "parameters", "delta")
"""The last of these are too common to mean arguments unless the value says that it is a call."""
_CALL_ID = ("tool_call_id", "call_id", "id")
_CALL_INDEX = ("index", "tool_index")
_FINISH = ("finish_reason", "stop_reason", "done_reason")
_METADATA = ("additional_kwargs", "response_metadata", "provider_details")
"""Frameworks keep in these whatever they have no field for."""
_LABELS = ("type", "part_kind", "part_delta_kind", "event_kind", "kind")
_DELTA_FIELDS = {"role", "content", "refusal", "function_call", *_REASONING, *_CALL_LISTS}
_FIELDS_BESIDE_TEXT = {*_DELTA_FIELDS, *_FINISH, "done"}
_LOG_TEXT_FIELDS = frozenset(
    {"log", "MESSAGE", "message", "msg", "data", "line", "text", "textPayload", "text_payload"}
)
"""The fields in which JSON logs, such as Docker's and journald's, keep the line that was logged."""

_IS_CALL = re.compile(r"tool.?(call|use|input|execution.?request)|function.?call")
_IS_REASONING = re.compile(r"think|reason")
_IS_TEXT = re.compile(r"(^|[ _-])text")
_IS_STREAMED = re.compile(r"delta|chunk|part.?start|input.?start")
_IS_MESSAGE = re.compile(r"message(?!.?(delta|chunk))|response|(^| )ai( |$)")
_IS_OTHER_TURN = re.compile(r"human|user|system|developer|(^| )tool(message)?( |$)|modelrequest")
_IS_TOOL_RESULT = re.compile(r"tool.?(result|return|output)|function_call_output")
_IS_REPEAT = re.compile(r"part.?end|final.?result|(text|reasoning)-(start|end)|input-end")
_CAPITAL_IN_WORD = re.compile(r"(?<=[a-z])[A-Z]")

_Object = Mapping[str, Any]


class Shape(NamedTuple):
    kind: ShapeKind
    value: Any
    shows_call_ids: bool = True
    """False if its tool calls come in a form that has no IDs."""
    shows_finish: bool = False
    """Whether it has a field for the finish reason, so that a missing one means something."""
    is_vague: bool = False
    """It has only `content`, and so could be anything, such as the arguments of a call."""
    wrapping: int = 0
    """What is around its text or call: 0 for nothing, 1 for a delta or message, 2 for a choice."""
    shows_content: bool = False
    """Whether it has a field for the content, even an empty one."""
    reply_id: object = None
    model: object = None


def find_shapes(value: object) -> Iterator[Shape]:
    """Yield what the value is or, if it is nothing known, what is inside it at any depth."""
    if isinstance(value, list):
        for item in value:
            yield from find_shapes(item)
    elif isinstance(value, str):
        if value.startswith(("data:", "event:", '{"')):
            yield Shape("string", value)
    elif not isinstance(value, dict):
        return
    elif shape := whole_shape(value) or _part_shape(value):
        yield shape
    else:
        for name, item in value.items():
            if name in _LOG_TEXT_FIELDS and isinstance(item, str):
                yield Shape("string", item)
            else:
                yield from find_shapes(item)


def whole_shape(value: object) -> Shape | None:
    """Recognise what a server or a client sends as one JSON body or event."""
    match value:
        case {"type": "streamcheck"}:
            raise StreamcheckError(
                "this is a recording with other text before its first line: delete that text"
            )
        case dict() if dialect_of(value):
            return Shape("event", value)
        case dict() if dialect_of_reply(value):
            return Shape("reply", value)
        case {"choices": list()} | {"type": "ping" | "keepalive"}:
            return Shape("event", value)
        case (
            {"object": "error"} | {"type": "error", "error": dict()} | {"type": "error", "code": _}
        ):
            return Shape("error", value)
        # A log record may have an `error` too, but among other fields.
        case {"error": dict() | str(), **other_fields} if not other_fields:
            return Shape("error", value)
        case dict() if _is_request(value):
            return Shape("request", value)
    return None


def with_snake_case_keys(value: Any) -> Any:
    """Rename `toolCalls` to `tool_calls` and so on, except inside a call's own arguments."""
    if isinstance(value, list):
        return list(map(with_snake_case_keys, value))
    if isinstance(value, dict):
        for key in list(value):
            item = value.pop(key)
            name = _CAPITAL_IN_WORD.sub(lambda found: f"_{found[0]}", key).lower()
            value[name] = item if name in _TYPED_CALL_ARGUMENTS[:-1] else with_snake_case_keys(item)
    return value


def _is_request(value: _Object) -> bool:
    if "model" in value and value.keys() & {"messages", "prompt", "input"}:
        return True
    turns = dicts_in(value.get("messages"))
    ends_with_question = bool(turns) and turns[-1].get("role", "assistant") != "assistant"
    return bool(turns) and (ends_with_question or bool(value.keys() & {"stream", "tools"}))


def _label(value: _Object) -> str:
    """Return all that a value says of its own kind, in lower case."""
    words = [getattr(value, "class_name", ""), *(value.get(key) for key in _LABELS)]
    return " ".join(word for word in words if isinstance(word, str)).lower().strip()


def _first(value: _Object, keys: tuple[str, ...]) -> Any:
    return next((value[key] for key in keys if value.get(key) is not None), None)


def _text(value: _Object, keys: tuple[str, ...]) -> str:
    """A value with no quotes is no text: it may be a variable in someone's source code."""
    texts = (value.get(key) for key in keys)
    return next((t for t in texts if t and isinstance(t, str) and not isinstance(t, Word)), "")


def _part_shape(value: _Object) -> Shape | None:
    label, role = _label(value), value.get("role")
    if _IS_TOOL_RESULT.search(label):
        return Shape("other turn", None)
    if _IS_REPEAT.search(label):
        return Shape("repeat", None)
    if _IS_OTHER_TURN.search(role.lower() if isinstance(role, str) else label):
        return Shape("other turn", None) if value.keys() & {"content", "parts"} else None
    if shape := _choice_shape(value, label) or _typed_part_shape(value, label):
        return shape
    if shape := _message_shape(value, label):
        return shape
    if _is_call(value, label):
        return _call_shape(value, label)
    if "finish_reason" in value and not any(
        isinstance(v, dict | list) and v for v in value.values()
    ):
        return Shape("finish", {"finish_reason": _finish_reason(value)}, shows_finish=True)
    return None


def _choice_shape(value: _Object, label: str) -> Shape | None:
    """Recognise a wrapper around a delta or a message: a choice, or a client's event."""
    key = next((k for k in ("delta", "part", "message") if isinstance(value.get(k), dict)), None)
    if not key:
        return None
    inner, index = value[key], value.get("index")
    is_streamed = key == "delta" or bool(_IS_STREAMED.search(label)) or value.get("done") is False
    inner_label = _label(inner) + " delta" * is_streamed
    if _is_call(inner, inner_label):  # The index is then the call's, and not a choice's.
        return _call_shape(inner, inner_label, index)
    if shape := _typed_part_shape(inner, inner_label):
        return shape
    shape = _message_shape(inner, inner_label if is_streamed else "message")
    if not shape and (any(inner.values()) or key != "delta"):
        return None
    shape = shape or Shape("delta", {"delta": {}})
    choice = {**shape.value, "index": index if isinstance(index, int) else 0}
    choice |= {name: value[name] for name in ("token_ids", "stop_reason") if name in value}
    if value.get("finish_reason"):
        choice["finish_reason"] = _finish_reason(value)
    shows_finish = shape.shows_finish or "finish_reason" in value
    return shape._replace(value=choice, shows_finish=shows_finish, is_vague=False, wrapping=2)


def _typed_part_shape(value: _Object, label: str) -> Shape | None:
    """Recognise text that says what it is, such as `TextPart(content=…)` or a `thinking_delta`."""
    if _IS_REASONING.search(label):
        summary = "".join(_text(part, _CONTENT) for part in dicts_in(value.get("summary")))
        parts = "".join(_text(part, _CONTENT) for part in dicts_in(value.get("content")))
        delta = {"reasoning": _text(value, (*_REASONING, *_CONTENT)) or parts or summary}
    elif _IS_TEXT.search(label) and value.keys() & {*_CONTENT}:
        delta = {"content": _text(value, _CONTENT)}
    else:
        return None
    if _IS_STREAMED.search(label):
        return Shape("delta", {"delta": delta})
    return Shape("message", {"delta": delta}, is_vague=True) if any(delta.values()) else None


def _message_shape(value: _Object, label: str) -> Shape | None:
    """Recognise a delta or a message, which have the same fields."""
    extras = [each for key in _METADATA if isinstance(each := value.get(key), dict)]
    merged = {key: item for each in (*extras, value) for key, item in each.items()}
    is_streamed = bool(_IS_STREAMED.search(label)) or "tool_call_chunks" in value
    is_whole = not is_streamed and bool(_IS_MESSAGE.search(label))
    # LangChain's `str` of a chunk has no class name, and is the same as that of a message.
    is_known = is_streamed or is_whole or bool(extras)
    has_text_field = any(isinstance(value.get(key), str | list) for key in _DELTA_FIELDS - {"role"})
    if not (
        (has_text_field and (is_known or value.keys() <= _FIELDS_BESIDE_TEXT))
        or (is_known and value.keys() & {*_PART_LISTS, *_CALL_LISTS})
        or value.get("role") == "assistant"
        or isinstance(value.get("function_call"), dict)
        or any(_is_call(call, "tool call") for call in dicts_in(value.get("tool_calls")))
    ) or isinstance(value.get("content"), Word):
        return None

    content, reasoning = _text(value, ("content", "text")), _text(merged, _REASONING)
    listed_calls = []
    for part in (each for key in _PART_LISTS for each in dicts_in(value.get(key))):
        if _is_call(part, _label(part)):
            listed_calls.append(part)
        elif typed := _typed_part_shape(part, _label(part) or "text"):
            content += typed.value["delta"].get("content", "")
            reasoning += typed.value["delta"].get("reasoning", "")
    calls = _calls_of(value, extras) or listed_calls
    # Fragments that a client failed to join are still fragments, even inside a whole message.
    is_streamed |= any("index" in call and not _name_of(call) for call in calls)
    delta = {"content": content, "reasoning": reasoning, "refusal": _text(merged, ("refusal",))}
    delta = {key: text for key, text in delta.items() if text}
    if value.get("role") in ("assistant", "ASSISTANT"):
        delta["role"] = "assistant"
    chat_calls = [_as_chat_call(call, call.get("index", n)) for n, call in enumerate(calls)]
    choice: dict[str, Any] = {"delta": {**delta, "tool_calls": chat_calls} if calls else delta}
    if reason := _finish_reason(merged):
        choice["finish_reason"] = reason
    return Shape(
        "delta" if is_streamed else "message" if is_whole else "delta or message",
        choice,
        shows_call_ids=all(map(_shows_id, calls)),
        shows_finish=bool(reason),
        is_vague=value.keys() == {"content"} and not (label or dicts_in(value["content"])),
        wrapping=1,
        shows_content="content" in value,
        reply_id=value.get("id") if is_streamed or (extras and not is_whole) else None,
        model=_first(merged, ("model", "model_name")),
    )


def _calls_of(value: _Object, extras: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """A framework keeps up to three versions of the calls. Take the one nearest to the wire."""
    versions = [
        dicts_in(value.get("tool_call_chunks")),
        *(dicts_in(each.get("tool_calls")) for each in extras),
        *(dicts_in([each.get("function_call")]) for each in (*extras, value)),
        dicts_in(_first(value, _CALL_LISTS[1:])) + dicts_in(value.get("invalid_tool_calls")),
    ]
    calls = next(filter(None, versions), [])
    return [call for call in calls if _is_call(call, "tool call")]


def _finish_reason(value: _Object) -> str | None:
    reason = _first(value, _FINISH)
    return reason.rpartition(".")[2].replace("-", "_") if isinstance(reason, str) else None


def _function_of(call: _Object) -> _Object:
    nested = call.get("function")
    return nested if isinstance(nested, dict) else call


def _name_of(call: _Object) -> str:
    return _text(_function_of(call), _CALL_NAME)


def _is_call(value: _Object, label: str) -> bool:
    """The definition of a tool has a name too, but it has parameters and no arguments."""
    function = _function_of(value)
    has_schema = "parameters" in function and not isinstance(function["parameters"], str)
    if has_schema or function.keys() & {"description", "input_schema"}:
        return False
    if isinstance(_first(function, _CALL_ARGUMENTS), Word):
        return False
    if function is not value:
        is_start = "name" in function and bool(value.keys() & {"id", "index"})
        return "arguments" in function or is_start
    if _IS_CALL.search(label) or "input_json" in label:
        return bool(value.keys() & {*_CALL_NAME, *_TYPED_CALL_ARGUMENTS})
    # With an object as its arguments and no ID, this is how a model writes a call, not a server.
    has_text = isinstance(value.get("arguments"), str) and value.keys() <= {"name", "arguments"}
    return has_text or ({"name", "id"} <= value.keys() and bool(value.keys() & {*_CALL_ARGUMENTS}))


def _shows_id(call: _Object) -> bool:
    """Chat completions need an ID. Ollama, whose arguments are an object, and others do not."""
    has_text = isinstance(_function_of(call).get("arguments"), str | None)
    return (
        bool(call.keys() & {*_CALL_ID}) or ("function" in call and has_text) or not _name_of(call)
    )


def _as_chat_call(call: _Object, index: object) -> dict[str, Any]:
    function, call_id = _function_of(call), _first(call, _CALL_ID)
    is_chat = function is not call
    arguments = _first(function, _TYPED_CALL_ARGUMENTS)
    return {
        "index": index if isinstance(index, int) else None,
        # A framework repeats the ID with each fragment, which says nothing about the server.
        "id": str(call_id) if call_id is not None and (is_chat or _name_of(call)) else None,
        "type": "function",
        "function": {"name": _name_of(call) or None, "arguments": arguments_text(arguments)},
    }


def _call_shape(call: _Object, label: str, position: object = None) -> Shape:
    """`position` is where a client's event puts the call among all the parts of the reply."""
    has_index = bool(call.keys() & {*_CALL_INDEX})
    is_streamed = bool(_IS_STREAMED.search(label)) or has_index or not _name_of(call)
    chat_call = _as_chat_call(call, _first(call, _CALL_INDEX))
    if not has_index and "function" not in call:
        chat_call[JOINED_BY] = str(_first(call, _CALL_ID) if position is None else position)
    is_bare = call.keys() <= {"name", "arguments"} and bool(_name_of(call))
    return Shape(
        "delta" if is_streamed else "delta or message" if is_bare else "message",
        {"delta": {"tool_calls": [chat_call]}},
        shows_call_ids=_shows_id(call),
    )
