"""Drives vLLM's `AsyncLLM`, to see the steps that no server shows."""

import asyncio
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple, NoReturn

from streamcheck_parsers.boundary import EngineInfo, Step, Token, Unreplayable
from streamcheck_parsers.drivers.common import build_request
from streamcheck_parsers.drivers.vllm_parsers import VllmDriver
from streamcheck_parsers.parser_config import NONE
from streamcheck_parsers.token_bytes import PretrainedVocabulary

_POLL_SECONDS = 0.2


class EngineStep(NamedTuple):
    choice: int
    step: Step
    stop_reason: str | int | None
    at: float
    """Seconds since the request was sent."""


@dataclass
class EngineUpdate:
    """The result of a call to `LocalEngine`. Each method fills in only the fields that it knows."""

    tokens: list[Token] = field(default_factory=list)
    tokenizer: str = ""
    prompt_ids: list[int] = field(default_factory=list)
    skips_special_tokens: bool = True
    steps: list[EngineStep] = field(default_factory=list)
    done: bool = False
    error: str | None = None


def _parse_arguments(model: str, arguments: Sequence[str]) -> Any:
    """Read vLLM's own engine arguments, and the server's options that affect a request."""
    from vllm.engine.arg_utils import AsyncEngineArgs
    from vllm.utils.argparse_utils import FlexibleArgumentParser

    def refuse(message: str) -> NoReturn:
        raise Unreplayable(f"engine arguments: {message}")

    parser = AsyncEngineArgs.add_cli_args(FlexibleArgumentParser())
    parser.error = refuse
    parser.add_argument("--chat-template")
    parser.add_argument("--tool-call-parser")
    parser.add_argument("--enable-auto-tool-choice", action="store_true")
    return parser.parse_args(["--model", model, *arguments])


class LocalEngine:
    def __init__(self, model: str, arguments: Sequence[str], engine_info: EngineInfo) -> None:
        from vllm.engine.arg_utils import AsyncEngineArgs
        from vllm.v1.engine.async_llm import AsyncLLM

        options = _parse_arguments(model, arguments)
        names = f"{options.reasoning_parser or NONE}+{options.tool_call_parser or NONE}"
        self._parsers = VllmDriver(names, engine_info)
        self._template = options.chat_template
        if self._template and "{" not in self._template:  # It may be given in full, or as a file.
            self._template = Path(self._template).read_text(encoding="utf-8")
        self._engine = AsyncLLM.from_engine_args(AsyncEngineArgs.from_cli_args(options))
        self._tokenizer = self._engine.renderer.tokenizer
        self._vocabulary = PretrainedVocabulary(self._tokenizer, Path(model).name)
        self._request_numbers = count()
        self._queue: SimpleQueue[EngineStep | Exception | None] = SimpleQueue()
        # The engine must be read without pause, or it merges steps. So it has a thread to itself.
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()

    def describe_tokenizer(self) -> EngineUpdate:
        return EngineUpdate(
            self._vocabulary.added_tokens(), str(self._engine.model_config.tokenizer)
        )

    def generate(self, body: Mapping[str, Any], keep_special_tokens: bool) -> EngineUpdate:
        from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest

        request = build_request(ChatCompletionRequest, body)
        prompt = asyncio.run_coroutine_threadsafe(self._render(request), self._loop).result()
        prompt_ids = list(prompt["prompt_token_ids"])
        request = self._parsers.adjust(request, self._tokenizer, prompt_ids)
        if keep_special_tokens:
            request.skip_special_tokens = False
        config = self._engine.model_config
        defaults = config.get_diff_sampling_param()
        limits = (request.max_completion_tokens, request.max_tokens, defaults.get("max_tokens"))
        room = config.max_model_len - len(prompt_ids)
        sampling = request.to_sampling_params(min(next(filter(None, limits), room), room), defaults)
        self._queue = SimpleQueue()
        asyncio.run_coroutine_threadsafe(self._read(prompt, sampling), self._loop)
        return EngineUpdate(
            tokens=self._vocabulary.look_up(prompt_ids),
            prompt_ids=prompt_ids,
            skips_special_tokens=sampling.skip_special_tokens,
        )

    def poll(self) -> EngineUpdate:
        try:
            items = [self._queue.get(timeout=_POLL_SECONDS)]
        except Empty:
            return EngineUpdate()
        items += [self._queue.get() for _ in range(self._queue.qsize())]
        steps = [item for item in items if isinstance(item, EngineStep)]
        tokens = self._vocabulary.look_up([i for item in steps for i in item.step.token_ids])
        last = items[-1]
        error = f"{type(last).__name__}: {last}" if isinstance(last, Exception) else None
        return EngineUpdate(tokens, steps=steps, done=not isinstance(last, EngineStep), error=error)

    def close(self) -> None:
        self._engine.shutdown()

    async def _render(self, request: Any) -> Any:
        from vllm.utils.mistral import is_mistral_tokenizer

        tools = [tool.model_dump() for tool in request.tools] if request.tools else None
        defaults = {"tools": tools, "tokenize": is_mistral_tokenizer(self._tokenizer)}
        chat = request.build_chat_params(self._template, "auto").with_defaults(defaults)
        lengths = request.build_tok_params(self._engine.model_config)
        _, [prompt] = await self._engine.renderer.render_chat_async(
            [request.messages], chat, lengths
        )
        return prompt

    async def _read(self, prompt: Any, sampling: Any) -> None:
        queue, sent = self._queue, time.perf_counter()
        try:
            async for result in self._engine.generate(
                prompt, sampling, f"capture-{next(self._request_numbers)}"
            ):
                at = round(time.perf_counter() - sent, 6)
                for output in result.outputs:
                    step = Step(
                        tuple(map(int, output.token_ids)), output.text, output.finish_reason
                    )
                    if any(step):
                        queue.put(EngineStep(output.index, step, output.stop_reason, at))
        except Exception as error:
            queue.put(error)
        else:
            queue.put(None)
