"""What vLLM's chat server does with each step, around its parser's `parse_delta`."""

import inspect
import json
from typing import Any

from streamcheck_parsers.boundary import CallDelta, Delta, Step
from streamcheck_parsers.drivers.common import read_delta
from streamcheck_parsers.drivers.vllm_release import Release


class StreamProcessorInstance:
    """Drives the server's own `ChatStreamProcessor`."""

    def __init__(self, processor: Any, prompt_ids: list[int]) -> None:
        self.traced_object = processor.parser
        self.finish_reason: str | None = None
        self._processor = processor
        self._prompt_ids = prompt_ids

    def step(self, step: Step) -> Delta:
        message, self.finish_reason = self._processor.step(
            step.text, list(step.token_ids), step.finish_reason, self._prompt_ids
        )
        return read_delta(message)


class RequestLoopInstance:
    """Does what the server's request loop does, in releases that have no `ChatStreamProcessor`."""

    def __init__(self, release: Release, parser: Any, request: Any, prompt_ids: list[int]) -> None:
        self.traced_object = parser
        self.finish_reason: str | None = None
        self._release = release
        self._request = request
        self._prompt_ids = prompt_ids
        self._sent_a_call = False
        self._takes_finished = (
            bool(parser) and "finished" in inspect.signature(parser.parse_delta).parameters
        )

    def step(self, step: Step) -> Delta:
        request, message, delta = self._request, None, Delta(content=step.text)
        if self.traced_object:
            finished = {"finished": bool(step.finish_reason)} if self._takes_finished else {}
            message = self.traced_object.parse_delta(
                delta_text=step.text,
                delta_token_ids=list(step.token_ids),
                request=request,
                prompt_token_ids=self._prompt_ids,
                **finished,
            )
            delta = read_delta(message)
        self._sent_a_call = self._sent_a_call or bool(delta.tool_calls)
        if self._release.hides_reasoning and not request.include_reasoning:
            delta = delta._replace(reasoning="")
        if step.finish_reason:
            delta = self._finish(delta, message, step.finish_reason)
        if request.parallel_tool_calls is False:
            delta = delta._replace(tool_calls=tuple(c for c in delta.tool_calls if c.index == 0))
        return delta

    def _finish(self, delta: Delta, message: Any, reason: str) -> Delta:
        named = hasattr(self._request.tool_choice, "function")
        called = (
            self._sent_a_call
            and not named
            and (reason == "stop" or not self._release.keeps_length_finish_reason)
        )
        tool_parser = self.traced_object.tool_parser if self.traced_object else None
        if (
            self._release.sends_remaining_arguments
            and tool_parser
            and tool_parser.prev_tool_call_arr
        ):
            called = True
            function = message.tool_calls[0].function if delta.tool_calls else None
            if function and function.arguments is not None:
                delta = _with_remaining_arguments(delta, tool_parser)
        self.finish_reason = "tool_calls" if called else reason
        return delta


def _with_remaining_arguments(delta: Delta, tool_parser: Any) -> Delta:
    """Replace the last delta with the last call's unsent arguments, as the server does."""
    index = len(tool_parser.prev_tool_call_arr) - 1
    arguments = tool_parser.prev_tool_call_arr[index].get("arguments", {})
    if not isinstance(arguments, str):
        arguments = json.dumps(arguments, ensure_ascii=False)
    streamed = tool_parser.streamed_args_for_tool[index]
    before = streamed[: max(len(streamed) - len(delta.tool_calls[0].arguments), 0)]
    call = next((call for call in delta.tool_calls if call.index == index), CallDelta(index))
    return Delta(tool_calls=(call._replace(arguments=arguments.replace(before, "", 1)),))
