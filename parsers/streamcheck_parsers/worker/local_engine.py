"""Drives vLLM's `AsyncLLM`, to see the steps that no server shows."""

import asyncio
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple

from streamcheck_parsers.boundary import EngineInfo, Step, Token
from streamcheck_parsers.drivers.common import build_request, resolve_parser_names
from streamcheck_parsers.parser_config import NONE
from streamcheck_parsers.token_bytes import MistralVocabulary, PretrainedVocabulary
from streamcheck_parsers.worker.local_server import EngineCall, LocalServer, parse_arguments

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


class LocalEngine:
    def __init__(self, model: str, arguments: Sequence[str], engine_info: EngineInfo) -> None:
        from vllm.engine.arg_utils import AsyncEngineArgs
        from vllm.utils.mistral import is_mistral_tokenizer
        from vllm.v1.engine.async_llm import AsyncLLM

        options = parse_arguments(model, arguments)
        # A misspelt parser is refused now, and not after the model has loaded.
        names = f"{options.reasoning_parser or NONE}+{options.tool_call_parser or NONE}"
        resolve_parser_names(names, engine_info.reasoning, engine_info.tool)
        self._engine = AsyncLLM.from_engine_args(AsyncEngineArgs.from_cli_args(options))
        tokenizer = self._engine.renderer.tokenizer
        self._vocabulary = (
            MistralVocabulary(tokenizer)
            if is_mistral_tokenizer(tokenizer)
            else PretrainedVocabulary(tokenizer, Path(model).name)
        )
        self._request_numbers = count()
        self._queue: SimpleQueue[EngineStep | Exception | None] = SimpleQueue()
        # The engine must be read without pause, or it merges steps. So it has a thread to itself.
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        self._server = LocalServer(self._engine, options)
        asyncio.run_coroutine_threadsafe(self._server.start(), self._loop).result()

    def describe_tokenizer(self) -> EngineUpdate:
        return EngineUpdate(
            self._vocabulary.added_tokens(), str(self._engine.model_config.tokenizer)
        )

    def generate(self, body: Mapping[str, Any], keep_special_tokens: bool) -> EngineUpdate:
        from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest

        request = build_request(ChatCompletionRequest, body)
        prepare = self._server.engine_call(request)
        call = asyncio.run_coroutine_threadsafe(prepare, self._loop).result()
        prompt_ids = list(call.prompt["prompt_token_ids"])
        if keep_special_tokens:
            call.sampling.skip_special_tokens = False
        self._queue = SimpleQueue()
        asyncio.run_coroutine_threadsafe(self._read(call), self._loop)
        return EngineUpdate(
            tokens=self._vocabulary.look_up(prompt_ids),
            prompt_ids=prompt_ids,
            skips_special_tokens=call.sampling.skip_special_tokens,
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

    async def _read(self, call: EngineCall) -> None:
        queue, sent = self._queue, time.perf_counter()
        try:
            async for result in self._engine.generate(
                call.prompt, call.sampling, f"capture-{next(self._request_numbers)}", **call.options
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
