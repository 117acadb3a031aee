"""The response parser of transformers, with the template that `transformers serve` would use."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from streamcheck_parsers.boundary import (
    CallDelta,
    Delta,
    Detokenizer,
    Driver,
    EngineInfo,
    ParserContext,
    ParserInstance,
    ParserNames,
    Step,
    Unreplayable,
)
from streamcheck_parsers.drivers.common import whole_calls
from streamcheck_parsers.drivers.tokenizers import load_pretrained, tokenizer_for


def import_engine(plugins: Sequence[str]) -> EngineInfo:
    import transformers

    version = transformers.__version__
    try:
        _serving_functions()
    except ImportError as error:
        message = f"transformers {version} has an unsupported API ({error}): use 5.25 or 5.27"
        raise Unreplayable(message) from error
    return EngineInfo(version, [], [])


def _serving_functions() -> Any:
    from transformers.cli.serving.utils import (
        get_response_template,
        parse_assistant_message,
        response_events_to_chunks,
    )

    return SimpleNamespace(
        template=get_response_template,
        chunks=response_events_to_chunks,
        parse_whole=parse_assistant_message,
    )


class HfDriver(Driver):
    parser_names = ParserNames("template", "template")

    def __init__(self, names: str, engine_info: EngineInfo, plugins: Sequence[str] = ()) -> None:
        import transformers

        self.source_paths = [str(Path(transformers.__file__).parent / "utils/chat_parsing")]

    def detokenizer(self, context: ParserContext) -> Detokenizer:
        return Detokenizer(skips_special_tokens=False)

    def prepare(self, context: ParserContext) -> Callable[[], ParserInstance]:
        tokenizer = tokenizer_for(context, load_pretrained)
        # For a tokenizer with no template of its own, transformers has a default per model type.
        template = _serving_functions().template(
            tokenizer, SimpleNamespace(model_type=context.family)
        )
        if template is None:
            raise Unreplayable("no response template is known: pass a --tokenizer that has one")
        prefix, tools = context.prompt or "", context.request.get("tools")
        return lambda: _HfInstance(
            tokenizer.get_response_parser(template, prefix=prefix, tools=tools)
        )

    def prepare_whole(self, context: ParserContext) -> Callable[[], ParserInstance] | None:
        return lambda: _WholeReplyInstance(tokenizer_for(context, load_pretrained), context)


class _WholeReplyInstance:
    def __init__(self, tokenizer: Any, context: ParserContext) -> None:
        self.traced_object = tokenizer
        self.finish_reason: str | None = None
        self._context = context

    def step(self, step: Step) -> Delta:
        context = self._context
        content, reasoning, calls = _serving_functions().parse_whole(
            self.traced_object,
            SimpleNamespace(model_type=context.family),
            list(step.token_ids),
            list(context.prompt_ids),
            tools=context.request.get("tools"),
        )
        found = whole_calls((call.name, call.arguments) for call in calls or ())
        return Delta(reasoning or "", content or "", found)


class _HfInstance:
    def __init__(self, parser: Any) -> None:
        self.traced_object = parser
        self.finish_reason: str | None = None
        self._chunks = _serving_functions().chunks
        self._events = list(parser.initial_events)
        self._call_count = 0

    def step(self, step: Step) -> Delta:
        events, self._events = self._events + self.traced_object.feed(step.text), []
        if step.finish_reason:
            with suppress(ValueError, RuntimeError):  # The server logs it, and drops the tail.
                events += self.traced_object.finalize()[1]
        reasoning, content, calls = "", "", []
        for item in self._chunks(events):
            if type(item) is str:
                content += item
            elif isinstance(item, str):
                reasoning += item
            else:
                calls.append(
                    CallDelta(
                        self._call_count, f"call_{self._call_count}", item.name, item.arguments
                    )
                )
                self._call_count += 1
        return Delta(reasoning, content, tuple(calls))
