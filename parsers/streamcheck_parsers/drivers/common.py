"""Helpers that several drivers share."""

import importlib.util
import inspect
import sys
from collections.abc import Callable, Collection, Iterable, Mapping
from copy import deepcopy
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

from streamcheck_parsers.boundary import CallDelta, Delta, ParserNames, Unreplayable
from streamcheck_parsers.in_process import describe_crash
from streamcheck_parsers.names import suggest
from streamcheck_parsers.parser_config import NONE

_Result = TypeVar("_Result")


def resolve_parser_names(
    names: str, reasoning: Collection[str], tool: Collection[str]
) -> ParserNames:
    """Read `REASONING+TOOL`, given the names that the engine has registered.

    A single NAME is used as the reasoning parser, the tool parser or both, wherever it is
    registered.
    """
    first, plus, second = (part.strip() for part in names.partition("+"))
    if not plus:
        if first != NONE and first not in reasoning and first not in tool:
            known = sorted({*reasoning, *tool})
            raise Unreplayable(f"there is no parser {first!r}: {suggest(first, known)}")
        return ParserNames(first if first in reasoning else None, first if first in tool else None)
    for name, known_names, role in ((first, reasoning, "reasoning"), (second, tool, "tool")):
        if name != NONE and name not in known_names:
            nearest = suggest(name, sorted(known_names))
            raise Unreplayable(f"there is no {role} parser {name!r}: {nearest}")
    return ParserNames(None if first == NONE else first, None if second == NONE else second)


def call_with_known_keywords(
    function: Callable[..., _Result], *arguments: Any, **keywords: Any
) -> _Result:
    """Pass only the keywords that the function accepts, since they differ between releases."""
    accepted = inspect.signature(function).parameters
    return function(
        *arguments, **{key: value for key, value in keywords.items() if key in accepted}
    )


def import_file(path: str) -> ModuleType:
    """Run a user's file as it is now on disk: cached bytecode can miss an edit within a second."""
    file = Path(path)
    name = f"streamcheck_user_{file.stem}"
    spec = importlib.util.spec_from_file_location(name, file)
    if not spec:
        raise Unreplayable(f"{file.name} is not a Python file")
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    if str(file.parent) not in sys.path:
        sys.path.append(str(file.parent))
    try:
        exec(compile(file.read_bytes(), path, "exec", dont_inherit=True), vars(module))
    except (Exception, SystemExit) as error:
        raise Unreplayable(f"cannot load {file.name}: {describe_crash(error).summary}") from error
    return module


def _field(owner: Any, name: str) -> Any:
    return owner.get(name) if isinstance(owner, Mapping) else getattr(owner, name, None)


def _text(owner: Any, name: str) -> str:
    value = _field(owner, name)
    if value is not None and not isinstance(value, str):
        raise TypeError(f"the delta's {name} must be a string, not {type(value).__name__}")
    # This makes a plain str. An engine's own subclass could not be unpickled outside the worker.
    return "".join(value or "")


def read_delta(message: Any) -> Delta:
    """Read a delta in chat-completions shape, given as mappings or as objects."""
    calls = []
    for call in _field(message, "tool_calls") or ():
        function, index = _field(call, "function"), _field(call, "index")
        call_id, name = _text(call, "id") or None, _text(function, "name") or None
        number = None if index is None else int(index)
        calls.append(CallDelta(number, call_id, name, _text(function, "arguments")))
    reasoning = _text(message, "reasoning") or _text(message, "reasoning_content")
    return Delta(reasoning, _text(message, "content"), tuple(calls))


def whole_calls(calls: Iterable[tuple[str, str]]) -> tuple[CallDelta, ...]:
    """Number the calls of a non-streamed reply, given as names and arguments, as a server does."""
    return tuple(
        CallDelta(index, f"call_{index}", "".join(name or ""), "".join(arguments or ""))
        for index, (name, arguments) in enumerate(calls)
    )


def build_request(request_class: Callable[..., _Result], body: Mapping[str, Any]) -> _Result:
    """Build the engine's request object. The body is copied, since validators may change it."""
    filled = {
        "model": "model",
        "messages": [{"role": "user", "content": ""}],
        **deepcopy(dict(body)),
    }
    try:
        return request_class(**{**filled, "stream": True})
    except Exception as error:  # It may be pydantic's or the engine's own.
        reason = " ".join(str(error).split())[:300]
        raise Unreplayable(f"its server would refuse the request: {reason}") from error
