"""SGLang's reasoning and function-call parsers, chained as its chat server chains them."""

import json
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from streamcheck_parsers.boundary import (
    HARMONY_CALL,
    CallDelta,
    Delta,
    Detokenizer,
    Driver,
    EngineInfo,
    ForcedCallForm,
    ParserContext,
    ParserInstance,
    ParserNames,
    Step,
    Unreplayable,
)
from streamcheck_parsers.drivers.common import (
    build_request,
    import_file,
    resolve_parser_names,
    whole_calls,
)
from streamcheck_parsers.drivers.tokenizers import load_pretrained, tokenizer_for
from streamcheck_parsers.in_process import describe_crash

# The reasoning parsers for which the server keeps special tokens in the text.
_PARSERS_THAT_KEEP_SPECIAL_TOKENS = {
    "gpt-oss",
    "gemma4",
    "apertus2509",
    "kimi_k3",
    "xing4_0",
    "inkling",
    "muse",
    "qwen4",
    "gigachat4",
}


def import_engine(plugins: Sequence[str]) -> EngineInfo:
    import sglang

    version = str(getattr(sglang, "__version__", "?"))
    try:
        from sglang.srt.function_call.function_call_parser import FunctionCallParser
        from sglang.srt.parser.reasoning_parser import ReasoningParser

        _ = FunctionCallParser.parse_stream_segments, ReasoningParser.parse_stream_end
        for plugin in plugins:
            import_file(plugin)
        names = sorted(ReasoningParser.DetectorMap), sorted(FunctionCallParser.ToolCallParserEnum)
    except (ImportError, AttributeError) as error:
        message = f"SGLang {version} has an unsupported API ({error}): use SGLang 1.0.1"
        raise Unreplayable(message) from error
    return EngineInfo(version, *names)


class SglangDriver(Driver):
    def __init__(self, names: str, engine_info: EngineInfo, plugins: Sequence[str] = ()) -> None:
        import sglang

        self.parser_names: ParserNames = resolve_parser_names(
            names, engine_info.reasoning, engine_info.tool
        )
        folder = Path(sglang.__file__).parent / "srt"
        self.source_paths = [str(folder / "parser"), str(folder / "function_call"), *plugins]

    def detokenizer(self, context: ParserContext) -> Detokenizer:
        from sglang.srt.parser import response_template
        from sglang.srt.parser.reasoning_parser import ReasoningParser

        request, tokenizer = self._request(context), tokenizer_for(context, load_pretrained)
        reasoning, tool = self.parser_names
        detector = ReasoningParser.DetectorMap.get(reasoning, object)
        keeps_special_tokens = (
            request.skip_special_tokens is False
            or (request.tools and request.tool_choice != "none")
            # The server goes by the model for these two, even if it has no reasoning parser.
            or context.family in ("openai_gptoss", "gemma4")
            or reasoning in _PARSERS_THAT_KEEP_SPECIAL_TOKENS
            or (reasoning == "mistral" and request.reasoning_effort not in (None, "none"))
            or issubclass(detector, response_template.ResponseTemplateReasoningDetector)
        )
        closers = [*response_template.tool_close_tokens(tool, tokenizer).values()]
        closers += [HARMONY_CALL] if tool == "gpt-oss" else []
        return Detokenizer(not keeps_special_tokens, kept_stop_tokens=tuple(closers))

    def prepare(self, context: ParserContext) -> Callable[[], ParserInstance]:
        request, tokenizer = self._request(context), tokenizer_for(context, load_pretrained)

        def new_instance() -> ParserInstance:
            reasoning, tool = self._parsers(request, tokenizer, context.prompt or "")
            return _SglangInstance(reasoning, tool, request.tools or [])

        try:
            new_instance()
        except Exception as error:
            raise Unreplayable(f"it cannot be built: {describe_crash(error).summary}") from error
        return new_instance

    def prepare_whole(self, context: ParserContext) -> Callable[[], ParserInstance] | None:
        request, tokenizer = self._request(context), tokenizer_for(context, load_pretrained)
        request.stream = request.stream_reasoning = False
        return lambda: _WholeReplyInstance(*self._parsers(request, tokenizer, context.prompt or ""))

    def forced_call_form(self, context: ParserContext) -> ForcedCallForm:
        tokenizer = tokenizer_for(context, load_pretrained)
        parser = self._tool_parser(self._request(context), tokenizer, context.prompt or "")
        return "markup" if hasattr(parser, "detector") else "list"

    def _request(self, context: ParserContext) -> Any:
        from sglang.srt.entrypoints.openai.protocol import ChatCompletionRequest

        return build_request(ChatCompletionRequest, context.request)

    def _parsers(self, request: Any, tokenizer: Any, prompt: str) -> tuple[Any, Any]:
        """Return a new reasoning parser and a new tool parser. Either may be None."""
        tool = self._tool_parser(request, tokenizer, prompt)
        return self._reasoning_parser(request, tokenizer, prompt, bool(tool)), tool

    def _reasoning_parser(self, request: Any, tokenizer: Any, prompt: str, has_tools: bool) -> Any:
        from sglang.srt.parser.reasoning_parser import ReasoningParser

        if not (self.parser_names.reasoning and request.separate_reasoning):
            return None
        detector = ReasoningParser(self.parser_names.reasoning, tokenizer=tokenizer).detector
        return ReasoningParser(
            self.parser_names.reasoning,
            request.stream_reasoning,
            _starts_in_reasoning(detector.reasoning_default, request),
            request,
            tokenizer=tokenizer,
            tool_call_parser_active=has_tools,
            prefix=prompt,
        )

    def _tool_parser(self, request: Any, tokenizer: Any, prompt: str) -> Any:
        from sglang.srt.function_call.function_call_parser import FunctionCallParser
        from sglang.srt.function_call.json_array_parser import JsonArrayParser

        if not self.parser_names.tool:
            return None
        detector = FunctionCallParser.ToolCallParserEnum[self.parser_names.tool]
        if not (
            request.tool_choice != "none" if request.tools else detector.parses_without_tools()
        ):
            return None
        forced = request.tool_choice not in ("auto", "none", None)
        parser = FunctionCallParser(
            tools=request.tools or [],
            tool_call_parser=self.parser_names.tool,
            tokenizer=tokenizer,
            tool_choice=request.tool_choice if forced else None,
            prefix=prompt,
        )
        return JsonArrayParser() if forced and not parser.owns_tool_format() else parser


def _starts_in_reasoning(default: str | None, request: Any) -> bool:
    """Decide as the server does when its chat template has no rule. A recording has no template."""
    switches = request.chat_template_kwargs or {}
    if default in (None, "always"):
        return default is not None
    if default == "mistral":
        return request.reasoning_effort not in (None, "none")
    switch = str(default).removeprefix("explicit_")
    return switches.get(switch) is not False if switch == default else switches.get(switch) is True


class _Instance:
    tool_parser: Any

    @property
    def reports_error(self) -> bool:
        return bool(getattr(getattr(self.tool_parser, "detector", None), "parse_error", None))


class _WholeReplyInstance(_Instance):
    """Does what the server does with a reply that is not streamed."""

    def __init__(self, reasoning: Any, tool: Any) -> None:
        self.reasoning_parser = reasoning
        self.tool_parser = tool
        self.traced_object = self
        self.finish_reason: str | None = None

    def step(self, step: Step) -> Delta:
        reasoning, text = "", step.text
        if self.reasoning_parser:
            reasoning, text = self.reasoning_parser.parse_non_stream(text)
        detector = getattr(self.reasoning_parser, "detector", None)
        calls: list[tuple[str, str]] = []
        if self.tool_parser and not getattr(detector, "answer_started", False):
            # The server logs an exception from its tool parser, and sends the text as it is.
            with suppress(Exception):
                text, calls = self._content_and_calls(text or "")
        return Delta(reasoning or "", text or "", whole_calls(calls))

    def _content_and_calls(self, text: str) -> tuple[str, list[tuple[str, str]]]:
        parser = self.tool_parser
        if not hasattr(parser, "detector"):  # The call was forced, as plain JSON.
            found = json.loads(text)
            return "", [
                (call["name"], json.dumps(call.get("parameters", {}), ensure_ascii=False))
                for call in ([found] if isinstance(found, dict) else found)
            ]
        content, found = parser.parse_non_stream(text) if parser.has_tool_call(text) else (text, [])
        return content, [(call.name, call.parameters) for call in found]


class _SglangInstance(_Instance):
    def __init__(self, reasoning: Any, tool: Any, tools: list[Any]) -> None:
        self.reasoning_parser = reasoning
        self.tool_parser = tool
        self.traced_object = self
        self.finish_reason: str | None = None
        self._tools = tools
        self._sent_a_call = False

    def step(self, step: Step) -> Delta:
        is_last = step.finish_reason not in (None, "abort")
        reasoning, text = "", step.text
        if self.reasoning_parser:
            results = [self.reasoning_parser.parse_stream_chunk(text)]
            results += [self.reasoning_parser.parse_stream_end()] if is_last else []
            reasoning, text = ("".join(result[n] or "" for result in results) for n in (0, 1))
        detector = getattr(self.reasoning_parser, "detector", None)
        if not self.tool_parser or getattr(detector, "answer_started", False):
            return Delta(reasoning, text)
        segments = self._segments(text, is_last)
        calls = [
            CallDelta(
                c.tool_index,
                f"call_{c.tool_index}" if c.name else None,
                c.name or None,
                c.parameters or "",
            )
            for _, found in segments
            for c in found
        ]
        calls += self._unsent_arguments() if step.finish_reason else []
        self._sent_a_call = self._sent_a_call or bool(calls)
        if step.finish_reason:  # Unlike vLLM, it reports a call to a named tool as "tool_calls".
            has_calls = self._sent_a_call and not self._incomplete_calls()
            is_renamed = has_calls and step.finish_reason == "stop"
            self.finish_reason = "tool_calls" if is_renamed else step.finish_reason
        return Delta(reasoning, "".join(text or "" for text, _ in segments), tuple(calls))

    def _segments(self, text: str, is_last: bool) -> list[tuple[str, list[Any]]]:
        parser = self.tool_parser
        if hasattr(parser, "detector"):
            return list(parser.parse_stream_segments(text, finished=is_last))
        results = parser.parse_streaming_segments(text, self._tools)
        results += [parser.finish(self._tools)] if is_last else []
        return [(result.normal_text, result.calls) for result in results]

    def _incomplete_calls(self) -> Collection[int]:
        detector = getattr(self.tool_parser, "detector", self.tool_parser)
        return getattr(detector, "incomplete_tool_call_indices", ())

    def _unsent_arguments(self) -> list[CallDelta]:
        """Return the rest of the last call's arguments, which the server sends at the finish."""
        detector = getattr(self.tool_parser, "detector", self.tool_parser)
        seen = getattr(detector, "prev_tool_call_arr", None) or []
        streamed = getattr(detector, "streamed_args_for_tool", None) or []
        index = len(seen) - 1
        if not 0 <= index < len(streamed) or index in self._incomplete_calls():
            return []
        arguments = seen[index].get("arguments", {})
        if not isinstance(arguments, str):
            arguments = json.dumps(arguments, ensure_ascii=False)
        rest = arguments[len(streamed[index]) :] if arguments.startswith(streamed[index]) else ""
        return [CallDelta(index, arguments=rest)] if rest else []
