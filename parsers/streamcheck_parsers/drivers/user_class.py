"""Drives a user's own parser class, which follows the protocol in docs/parsers.md."""

import inspect
from collections.abc import Callable, Mapping
from copy import deepcopy
from pathlib import Path
from typing import Any

from streamcheck_parsers.boundary import (
    Delta,
    Detokenizer,
    Driver,
    ParserContext,
    ParserInstance,
    Step,
    Unreplayable,
)
from streamcheck_parsers.drivers.common import (
    call_with_known_keywords,
    import_file,
    read_delta,
    whole_calls,
)
from streamcheck_parsers.names import suggest

_KEYS = {"role", "reasoning", "reasoning_content", "content", "tool_calls"}


class UserDriver(Driver):
    def __init__(self, path: str, name: str) -> None:
        module = import_file(path)
        classes = {key: value for key, value in vars(module).items() if inspect.isclass(value)}
        if name not in classes:
            parsers = [key for key, value in classes.items() if hasattr(value, "step")]
            hint = f": {suggest(name, parsers)}" if parsers else ""
            raise Unreplayable(f"{Path(path).name} has no class {name!r}{hint}")
        self._class = classes[name]
        if not callable(getattr(self._class, "step", None)):
            raise Unreplayable(
                f"{name} has no method step(self, text, token_ids, finished): add one that returns "
                "a chat-completions delta, as a dict with any of reasoning, content and tool_calls"
            )
        self.setup: str | None = getattr(self._class, "setup", None)
        neighbours = (str(file) for file in Path(path).parent.glob("*.py"))
        self.source_paths = [path, *neighbours]

    def detokenizer(self, context: ParserContext) -> Detokenizer:
        requested = context.request.get("skip_special_tokens") is not False
        return Detokenizer(requested and bool(getattr(self._class, "skip_special_tokens", True)))

    def prepare(self, context: ParserContext) -> Callable[[], ParserInstance]:
        new_parser = self._factory(context)
        return lambda: _UserInstance(new_parser())

    def prepare_whole(self, context: ParserContext) -> Callable[[], ParserInstance] | None:
        if not callable(getattr(self._class, "parse_whole", None)):
            return None
        new_parser = self._factory(context)
        return lambda: _WholeUserInstance(new_parser())

    def _factory(self, context: ParserContext) -> Callable[[], Any]:
        added = {token.text: token.id for token in context.vocabulary if token.added}
        return lambda: call_with_known_keywords(
            self._class,
            request=deepcopy(dict(context.request)),
            prompt=context.prompt,
            prompt_ids=list(context.prompt_ids),
            added_tokens=dict(added),
        )


class _UserInstance:
    def __init__(self, parser: Any) -> None:
        self.traced_object = parser
        self.finish_reason: str | None = None

    def step(self, step: Step) -> Delta:
        delta = self.traced_object.step(
            step.text, list(step.token_ids), step.finish_reason is not None
        )
        return _checked_delta(delta, "step")


class _WholeUserInstance(_UserInstance):
    def step(self, step: Step) -> Delta:
        message = self.traced_object.parse_whole(step.text, list(step.token_ids))
        delta = _checked_delta(message, "parse_whole")
        calls = ((call.name or "", call.arguments) for call in delta.tool_calls)
        return delta._replace(tool_calls=whole_calls(calls))


def _checked_delta(delta: Any, method: str) -> Delta:
    if delta is not None and not (isinstance(delta, Mapping) and delta.keys() <= _KEYS):
        raise TypeError(
            f"{method} must return None or a dict of reasoning, content and tool_calls, "
            f"not {delta!r:.80}"
        )
    if not all("function" in call for call in (delta or {}).get("tool_calls") or ()):
        raise TypeError('each of tool_calls needs "function", with the name or arguments in it')
    return read_delta(delta)
