"""What vLLM's chat server does with a whole reply, when the request is not streamed."""

import json
from typing import Any

from streamcheck_parsers.boundary import Delta, Step
from streamcheck_parsers.drivers.common import call_with_known_keywords, whole_calls
from streamcheck_parsers.drivers.vllm_release import Release


class WholeReplyInstance:
    def __init__(self, release: Release, parser: Any, request: Any, prompt_ids: list[int]) -> None:
        self.traced_object = parser
        self.finish_reason: str | None = None
        self._release = release
        self._request = request
        self._prompt_ids = prompt_ids

    def step(self, step: Step) -> Delta:
        parser, request = self.traced_object, self._request
        has_tool_parser = bool(parser.tool_parser)
        if self._release.sets_prompt_ids:
            parser.set_prompt_token_ids(self._prompt_ids)
        if self._release.parses_whole_reply:
            reasoning, content, found = call_with_known_keywords(
                parser.parse,
                step.text,
                request,
                enable_auto_tools=has_tool_parser,
                model_output_token_ids=list(step.token_ids),
            )
            calls = [(call.name, call.arguments) for call in found or ()]
        else:
            reasoning, content = None, step.text
            if parser.reasoning_parser:
                reasoning, content = parser.reasoning_parser.extract_reasoning(content, request)
            content, calls = _extract_calls(parser.tool_parser, content or "", request)
        if not (request.tools and request.tool_choice not in (None, "none")):
            calls = []
        return Delta(
            "".join(reasoning or "") if request.include_reasoning else "",
            "".join(content or ""),
            whole_calls(calls[:1] if request.parallel_tool_calls is False else calls),
        )


def _extract_calls(parser: Any, content: str, request: Any) -> tuple[str, list[tuple[str, str]]]:
    """Return the content and the calls, in the releases whose server calls each parser itself."""
    choice = request.tool_choice
    if not parser or choice == "none":
        return content, []
    if parser.supports_required_and_named and hasattr(choice, "function"):
        return "", [(choice.function.name, content)]
    if parser.supports_required_and_named and choice == "required":
        try:
            listed = [(each["name"], each.get("parameters")) for each in json.loads(content)]
        except (ValueError, TypeError, KeyError):
            listed = []
        return "", [(name, json.dumps(values, ensure_ascii=False)) for name, values in listed]
    found = parser.extract_tool_calls(content, request=request)
    if not (found and found.tools_called):
        return content, []
    return found.content, [(c.function.name, c.function.arguments) for c in found.tool_calls]
