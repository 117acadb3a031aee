"""vLLM's own parsers, built as its chat server builds them."""

import inspect
import sys
from collections.abc import Callable, Sequence
from typing import Any

from streamcheck_parsers.boundary import (
    MISTRAL_DETOKENIZER,
    Detokenizer,
    Driver,
    EngineInfo,
    ForcedCallForm,
    ParserContext,
    ParserInstance,
    ParserNames,
    Unreplayable,
)
from streamcheck_parsers.drivers import vllm_grammar
from streamcheck_parsers.drivers.common import (
    build_request,
    call_with_known_keywords,
    import_file,
    resolve_parser_names,
)
from streamcheck_parsers.drivers.fixed_ids import fixed_token_ids
from streamcheck_parsers.drivers.tokenizers import tokenizer_for
from streamcheck_parsers.drivers.vllm_instances import RequestLoopInstance, StreamProcessorInstance
from streamcheck_parsers.drivers.vllm_release import installed, unknown_api
from streamcheck_parsers.drivers.vllm_whole import WholeReplyInstance
from streamcheck_parsers.in_process import describe_crash

_REGEX_CACHE_SIZE = 20_000
_MOST_REQUESTS_KEPT = 64
_HARMONY_PARSERS = {"openai", "openai_gptoss"}


def import_engine(plugins: Sequence[str]) -> EngineInfo:
    """Import vLLM and the plugins, and list the parsers that are then registered."""
    release = installed()
    try:
        from vllm import plugins as installed_plugins
        from vllm.entrypoints.openai.chat_completion import protocol
        from vllm.parser import Parser, ParserManager
        from vllm.reasoning import ReasoningParserManager
        from vllm.tool_parsers import ToolParserManager

        _ = protocol.ChatCompletionRequest
        inspect.signature(ParserManager.get_parser).bind(
            tool_parser_name=None, reasoning_parser_name=None, enable_auto_tools=True
        )
        if release.has_stream_processor:
            processor = _processor_class()
            inspect.signature(processor).bind(None, None, enable_auto_tools=True, parser_cls=None)
            inspect.signature(processor.step).bind(*[None] * 5)
        else:
            known = {"delta_text", "delta_token_ids", "request", "prompt_token_ids", "finished"}
            if new := set(inspect.signature(Parser.parse_delta).parameters) - known - {"self"}:
                raise TypeError(f"parse_delta takes {', '.join(sorted(new))}")
        installed_plugins.plugins_loaded = False  # After a reload, the registries are new.
        installed_plugins.load_general_plugins()
        for plugin in plugins:
            import_file(plugin)
        names = ReasoningParserManager.list_registered(), ToolParserManager.list_registered()
    except (ImportError, AttributeError, TypeError) as error:
        missing = error.name if isinstance(error, ModuleNotFoundError) else None
        if missing and not missing.startswith("vllm"):
            raise Unreplayable(f"vLLM {release.version} cannot be imported: {error}") from error
        raise unknown_api(release.version, error) from error
    _enlarge_regex_cache()
    return EngineInfo(release.version, *names)


def _enlarge_regex_cache() -> None:
    """Each new parser compiles a pattern for every special token, and Mistral has a thousand.

    The `regex` package keeps only 500, so a sweep would compile them all for every schedule.
    """
    import regex

    vars(sys.modules[regex.compile.__module__])["_MAXCACHE"] = _REGEX_CACHE_SIZE


def _processor_class() -> Any:
    from vllm.entrypoints.openai.chat_completion.stream_processor import ChatStreamProcessor

    return ChatStreamProcessor


def _load_tokenizer(name: str) -> Any:
    from vllm.tokenizers import get_tokenizer

    return get_tokenizer(name, trust_remote_code=False)


def _lacks_fixed_ids(parser_class: Any, context: ParserContext) -> bool:
    """A recording from the parser's own model has the right IDs, even with no tokenizer."""
    classes = filter(None, (parser_class.reasoning_parser_cls, parser_class.tool_parser_cls))
    markers = [ids for each in classes for ids in fixed_token_ids(each)]
    known = {token.id for token in context.vocabulary}
    return bool(markers) and not any(ids <= known for ids in markers)


def _template_arguments(request: Any) -> dict[str, Any]:
    return dict(request.build_chat_params(None, "auto").chat_template_kwargs)


class VllmDriver(Driver):
    def __init__(self, names: str, engine_info: EngineInfo, plugins: Sequence[str] = ()) -> None:
        self.parser_names: ParserNames = resolve_parser_names(
            names, engine_info.reasoning, engine_info.tool
        )
        self._is_harmony = not _HARMONY_PARSERS.isdisjoint(self.parser_names)
        self._release = installed()
        self._last_class: tuple[Any, Any] = None, None
        self._latest: dict[object, tuple[ParserContext, tuple[Any, Any]]] = {}
        folders = ("parser", "reasoning", "tool_parsers")
        processor = "entrypoints/openai/chat_completion/stream_processor.py"
        self.source_paths = [
            *(str(self._release.folder / f) for f in (*folders, processor)),
            *plugins,
        ]

    def detokenizer(self, context: ParserContext) -> Detokenizer:
        from vllm.utils.mistral import is_mistral_tokenizer

        request, tokenizer = self._request_and_tokenizer(context)
        if is_mistral_tokenizer(tokenizer):
            return MISTRAL_DETOKENIZER
        return Detokenizer(skips_special_tokens=request.skip_special_tokens is not False)

    def grammar_allows(self, context: ParserContext, token_ids: Sequence[int]) -> bool:
        request, tokenizer = self._request_and_tokenizer(context)
        parser_class, arguments = self._parser_class(tokenizer), _template_arguments(request)
        parser = parser_class and parser_class(
            tokenizer, request.tools, chat_template_kwargs=arguments
        )
        return vllm_grammar.allows(request, tokenizer, parser, context.prompt_ids, token_ids)

    def prepare(self, context: ParserContext) -> Callable[[], ParserInstance]:
        request, tokenizer = self._request_and_tokenizer(context)
        arguments, prompt_ids = _template_arguments(request), list(context.prompt_ids)
        parser_class = self._parser_class(tokenizer)

        def new_instance() -> ParserInstance:
            # A parser may change its request, and the next schedule must not see that.
            own = request.model_copy()
            parser = (
                parser_class(tokenizer, own.tools, chat_template_kwargs=arguments)
                if parser_class
                else None
            )
            if not self._release.has_stream_processor:
                return RequestLoopInstance(self._release, parser, own, prompt_ids)
            has_tools = bool(self.parser_names.tool)
            processor = _processor_class()(
                own, parser, enable_auto_tools=has_tools, parser_cls=parser_class
            )
            return StreamProcessorInstance(processor, prompt_ids)

        return new_instance

    def prepare_whole(self, context: ParserContext) -> Callable[[], ParserInstance] | None:
        request, tokenizer = self._request_and_tokenizer(context)
        if not (parser_class := self._parser_class(tokenizer)):
            return None

        def new_instance() -> ParserInstance:
            own = request.model_copy(update={"stream": False, "stream_options": None})
            parser = parser_class(
                tokenizer, own.tools, chat_template_kwargs=_template_arguments(own)
            )
            return WholeReplyInstance(self._release, parser, own, list(context.prompt_ids))

        return new_instance

    def forced_call_form(self, context: ParserContext) -> ForcedCallForm:
        request, tokenizer = self._request_and_tokenizer(context)
        if not (request.structured_outputs and request.structured_outputs.json):
            return "markup"
        tool = getattr(self._parser_class(tokenizer), "tool_parser_cls", None)
        if tool and not tool.supports_required_and_named and context.tokenizer is None:
            # Mistral's parser asks for JSON only because its own tokenizer is missing.
            raise Unreplayable("the form depends on its tokenizer: pass --tokenizer NAME|DIR")
        return "list" if request.tool_choice == "required" else "arguments"

    def _adjust(self, request: Any, tokenizer: Any, prompt_ids: Sequence[int]) -> Any:
        """Let the parsers change the request, as the server does before it generates."""
        from vllm.parser import ParserManager

        arguments = _template_arguments(request)
        uses_tools = bool(self.parser_names.tool) and request.tool_choice != "none"
        if not self._release.parses_all_models:
            if reasoning := ParserManager.get_reasoning_parser(self.parser_names.reasoning):
                parser = reasoning(tokenizer, chat_template_kwargs=arguments)
                request = parser.adjust_request(request=request)
            if uses_tools:
                tool = ParserManager.get_tool_parser(self.parser_names.tool, enable_auto_tools=True)
                request = tool(tokenizer, request.tools).adjust_request(request=request)
        elif parser_class := self._parser_class(tokenizer):
            parser = parser_class(tokenizer, request.tools, chat_template_kwargs=arguments)
            if (
                self.parser_names.reasoning
                or uses_tools
                or getattr(parser_class, "always_adjust_request", False)
            ):
                if hasattr(parser, "set_prompt_token_ids"):
                    parser.set_prompt_token_ids(list(prompt_ids))
                request = parser.adjust_request(request=request)
        return request

    def _parser_class(self, tokenizer: Any) -> Any:
        """Building it is slow, and a sweep asks for it thousands of times with one tokenizer."""
        if self._last_class[0] is not tokenizer:
            self._last_class = tokenizer, self._build_parser_class(tokenizer)
        return self._last_class[1]

    def _build_parser_class(self, tokenizer: Any) -> Any:
        from vllm.parser import ParserManager

        parser_class = call_with_known_keywords(
            ParserManager.get_parser,
            tool_parser_name=self.parser_names.tool,
            reasoning_parser_name=self.parser_names.reasoning,
            enable_auto_tools=bool(self.parser_names.tool),
            is_harmony=self._is_harmony,
            tokenizer=tokenizer,
        )
        # Some releases set both parsers on one shared class, which the next spec would overwrite.
        # So each driver gets its own subclass.
        attributes = ("reasoning_parser_cls", "tool_parser_cls")
        own = {"__module__": getattr(parser_class, "__module__", None)}
        return parser_class and type(
            parser_class.__name__,
            (parser_class,),
            own | {a: getattr(parser_class, a) for a in attributes},
        )

    def _request_and_tokenizer(self, context: ParserContext) -> tuple[Any, Any]:
        """Adjusting a request builds a grammar, and a sweep returns to each stop string often."""
        key = repr(context.request.get("stop")), "max_tokens" in context.request
        if key not in self._latest or self._latest[key][0] != context:
            if len(self._latest) >= _MOST_REQUESTS_KEPT:
                self._latest.clear()
            self._latest[key] = context, self._build_request_and_tokenizer(context)
        request, tokenizer = self._latest[key][1]
        return request.model_copy(), tokenizer

    def _build_request_and_tokenizer(self, context: ParserContext) -> tuple[Any, Any]:
        from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest

        request = build_request(ChatCompletionRequest, context.request)
        if not self._release.parses_all_models and self._is_harmony:
            raise self._bypasses_parser("Harmony")
        if context.tokenizer is None and self._is_harmony:
            raise Unreplayable("it needs the model's real vocabulary: pass --tokenizer NAME|DIR")
        tokenizer = tokenizer_for(context, _load_tokenizer)
        try:
            request = self._adjust(request, tokenizer, context.prompt_ids)
            parser_class = self._parser_class(tokenizer)
        except Exception as error:
            hint = (
                "" if context.tokenizer else ". If it needs the real vocabulary, pass --tokenizer"
            )
            raise Unreplayable(
                f"it cannot be built: {describe_crash(error).summary}{hint}"
            ) from error
        if context.tokenizer is None and parser_class and _lacks_fixed_ids(parser_class, context):
            raise Unreplayable(
                "its source has fixed token IDs, so it needs the model's real vocabulary: "
                "pass --tokenizer NAME|DIR"
            )
        if not self._release.parses_all_models and request._grammar_from_tool_parser:
            raise self._bypasses_parser("Mistral's grammar")
        forced = request.tool_choice == "required" or hasattr(request.tool_choice, "function")
        tool = parser_class.tool_parser_cls if parser_class else None
        if (
            forced
            and not self._release.parses_forced_calls
            and (not tool or tool.supports_required_and_named)
        ):
            raise self._bypasses_parser("a named or required tool_choice")
        return request, tokenizer

    def _bypasses_parser(self, what: str) -> Unreplayable:
        version = self._release.version
        return Unreplayable(f"vLLM {version}'s server does not call parse_delta for {what}")
