"""The response parser of transformers, with the template that `transformers serve` would use."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from streamcheck_parsers.boundary import (
    CallDelta,
    Delta,
    EngineInfo,
    ParserContext,
    ParserInstance,
    ParserNames,
    Step,
    Unreplayable,
)
from streamcheck_parsers.drivers.tokenizers import load_pretrained, tokenizer_for


def offer(plugins: Sequence[str]) -> EngineInfo:
    import transformers

    version = transformers.__version__
    try:
        _serving()
    except ImportError as error:
        message = (
            f"transformers {version} has an API that is not known ({error}): 5.25 and 5.27 work"
        )
        raise Unreplayable(message) from error
    return EngineInfo(version, [], [])


def _serving() -> Any:
    from transformers.cli.serving.utils import get_response_template, response_events_to_chunks

    return SimpleNamespace(template=get_response_template, chunks=response_events_to_chunks)


class HfDriver:
    roles = ParserNames("template", "template")

    def __init__(self, names: str, offered: EngineInfo, plugins: Sequence[str] = ()) -> None:
        import transformers

        self.sources = [str(Path(transformers.__file__).parent / "utils/chat_parsing")]

    def skips_special_tokens(self, context: ParserContext) -> bool:
        return False

    def prepare(self, context: ParserContext) -> Callable[[], ParserInstance]:
        tokenizer = tokenizer_for(context, load_pretrained)
        # For a tokenizer with no template of its own, transformers keeps some by model type.
        template = _serving().template(tokenizer, SimpleNamespace(model_type=context.family))
        if template is None:
            raise Unreplayable("no response template is known: pass a --tokenizer that has one")
        prefix, tools = context.prompt or "", context.request.get("tools")
        return lambda: _Events(tokenizer.get_response_parser(template, prefix=prefix, tools=tools))


class _Events:
    def __init__(self, parser: Any) -> None:
        self.subject = parser
        self.finish_reason: str | None = None
        self._chunks = _serving().chunks
        self._events = list(parser.initial_events)
        self._calls = 0

    def step(self, step: Step) -> Delta:
        events, self._events = self._events + self.subject.feed(step.text), []
        if step.finish_reason:
            with suppress(ValueError, RuntimeError):  # The server logs it, and drops the tail.
                events += self.subject.finalize()[1]
        reasoning, content, calls = "", "", []
        for item in self._chunks(events):
            if type(item) is str:
                content += item
            elif isinstance(item, str):
                reasoning += item
            else:
                calls.append(
                    CallDelta(self._calls, f"call_{self._calls}", item.name, item.arguments)
                )
                self._calls += 1
        return Delta(reasoning, content, tuple(calls))
