"""vLLM's own parsers, built as its chat server builds them."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from streamcheck_parsers.boundary import (
    EngineInfo,
    ParserContext,
    ParserInstance,
    ParserNames,
    Unreplayable,
)
from streamcheck_parsers.drivers.common import (
    call_with,
    import_file,
    resolve_roles,
    valid_request,
)
from streamcheck_parsers.drivers.tokenizers import tokenizer_for
from streamcheck_parsers.drivers.vllm_release import installed, unknown_api
from streamcheck_parsers.drivers.vllm_sessions import LoopSession, ProcessorSession
from streamcheck_parsers.running import crash_of

_HARMONY = {"openai", "openai_gptoss"}


def offer(plugins: Sequence[str]) -> EngineInfo:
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
        if release.has_processor:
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
    return EngineInfo(release.version, *names)


def _processor_class() -> Any:
    from vllm.entrypoints.openai.chat_completion.stream_processor import ChatStreamProcessor

    return ChatStreamProcessor


def _load_tokenizer(name: str) -> Any:
    from vllm.tokenizers import get_tokenizer

    return get_tokenizer(name, trust_remote_code=False)


def template_arguments(request: Any) -> dict[str, Any]:
    return dict(request.build_chat_params(None, "auto").chat_template_kwargs)


class VllmDriver:
    def __init__(self, names: str, offered: EngineInfo, plugins: Sequence[str] = ()) -> None:
        self.roles: ParserNames = resolve_roles(names, offered.reasoning, offered.tool)
        self._release = installed()
        folders = ("parser", "reasoning", "tool_parsers")
        processor = "entrypoints/openai/chat_completion/stream_processor.py"
        self.sources = [*(str(self._release.folder / f) for f in (*folders, processor)), *plugins]

    def skips_special_tokens(self, context: ParserContext) -> bool:
        return self._ready(context)[0].skip_special_tokens is not False  # Unset, it is on.

    def prepare(self, context: ParserContext) -> Callable[[], ParserInstance]:
        request, tokenizer = self._ready(context)
        arguments, prompt_ids = template_arguments(request), list(context.prompt_ids)
        kind = self._parser_class(tokenizer)

        def start() -> ParserInstance:
            # A parser may change its request, and the next schedule must not see that.
            own = request.model_copy()
            parser = kind(tokenizer, own.tools, chat_template_kwargs=arguments) if kind else None
            if not self._release.has_processor:
                return LoopSession(self._release, parser, own, prompt_ids)
            has_tools = bool(self.roles.tool)
            processor = _processor_class()(
                own, parser, enable_auto_tools=has_tools, parser_cls=kind
            )
            return ProcessorSession(processor, prompt_ids)

        return start

    def adjust(self, request: Any, tokenizer: Any, prompt_ids: Sequence[int]) -> Any:
        """Let the parsers change the request, as the server does before it generates."""
        from vllm.parser import ParserManager

        arguments = template_arguments(request)
        uses_tools = bool(self.roles.tool) and request.tool_choice != "none"
        if not self._release.parses_all_models:
            if reasoning := ParserManager.get_reasoning_parser(self.roles.reasoning):
                parser = reasoning(tokenizer, chat_template_kwargs=arguments)
                request = parser.adjust_request(request=request)
            if uses_tools:
                tool = ParserManager.get_tool_parser(self.roles.tool, enable_auto_tools=True)
                request = tool(tokenizer, request.tools).adjust_request(request=request)
        elif kind := self._parser_class(tokenizer):
            parser = kind(tokenizer, request.tools, chat_template_kwargs=arguments)
            if self.roles.reasoning or uses_tools or getattr(kind, "always_adjust_request", False):
                if hasattr(parser, "set_prompt_token_ids"):
                    parser.set_prompt_token_ids(list(prompt_ids))
                request = parser.adjust_request(request=request)
        return request

    def _parser_class(self, tokenizer: Any) -> Any:
        from vllm.parser import ParserManager

        kind = call_with(
            ParserManager.get_parser,
            tool_parser_name=self.roles.tool,
            reasoning_parser_name=self.roles.reasoning,
            enable_auto_tools=bool(self.roles.tool),
            is_harmony=not _HARMONY.isdisjoint(self.roles),
            tokenizer=tokenizer,
        )
        # Some releases set the two roles on one shared class, which the next spec would change.
        roles = ("reasoning_parser_cls", "tool_parser_cls")
        own = {"__module__": getattr(kind, "__module__", None)}
        return kind and type(kind.__name__, (kind,), own | {r: getattr(kind, r) for r in roles})

    def _ready(self, context: ParserContext) -> tuple[Any, Any]:
        from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest

        request = valid_request(ChatCompletionRequest, context.request)
        if not self._release.parses_all_models and not _HARMONY.isdisjoint(self.roles):
            raise self._goes_around("Harmony")
        if context.tokenizer is None and not _HARMONY.isdisjoint(self.roles):
            raise Unreplayable("it needs the model's real vocabulary: pass --tokenizer NAME|DIR")
        tokenizer = tokenizer_for(context, _load_tokenizer)
        try:
            request = self.adjust(request, tokenizer, context.prompt_ids)
            kind = self._parser_class(tokenizer)
        except Exception as error:
            cure = (
                "" if context.tokenizer else ". If it needs the real vocabulary, pass --tokenizer"
            )
            raise Unreplayable(f"it cannot be built: {crash_of(error, 0).summary}{cure}") from error
        if not self._release.parses_all_models and request._grammar_from_tool_parser:
            raise self._goes_around("Mistral's grammar")
        forced = request.tool_choice == "required" or hasattr(request.tool_choice, "function")
        tool = kind.tool_parser_cls if kind else None
        if (
            forced
            and not self._release.parses_forced_calls
            and (not tool or tool.supports_required_and_named)
        ):
            raise self._goes_around("a named or required tool_choice")
        return request, tokenizer

    def _goes_around(self, what: str) -> Unreplayable:
        version = self._release.version
        return Unreplayable(f"vLLM {version}'s server goes around parse_delta for {what}")
