"""vLLM's own chat server without its HTTP layer, used to turn a request into an engine call.

The server does much before it generates: it renders the prompt (Harmony without a template), lets
the parsers add a grammar, and tells the engine whether the reasoning has ended. All of that changes
between releases. So the server's code is run, and its call to `generate` is intercepted.
"""

import importlib
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple, NoReturn
from unittest import mock

from streamcheck_parsers.boundary import Unreplayable


class EngineCall(NamedTuple):
    """The arguments with which the server would call `AsyncLLM.generate`."""

    prompt: Any
    sampling: Any
    options: dict[str, Any]


def parse_arguments(model: str, arguments: Sequence[str]) -> Any:
    """Read the arguments as `vllm serve` does."""
    from vllm.utils.argparse_utils import FlexibleArgumentParser

    def refuse(message: str) -> NoReturn:
        raise Unreplayable(f"engine arguments: {message}")

    try:
        cli_args = importlib.import_module("vllm.entrypoints.openai.cli_args")
    except ModuleNotFoundError:  # Later releases moved it.
        cli_args = importlib.import_module("vllm.entrypoints.common.cli_args")
    parser = cli_args.make_arg_parser(FlexibleArgumentParser())
    parser.error = refuse
    options = parser.parse_args(["--model", model, *arguments])
    options.enable_auto_tool_choice = bool(options.tool_call_parser)
    return options


class LocalServer:
    def __init__(self, engine: Any, options: Any) -> None:
        self._engine = engine
        self._options = options
        self._state = SimpleNamespace()

    async def start(self) -> None:
        from vllm.entrypoints.openai.api_server import init_app_state

        await init_app_state(self._engine, self._state, self._options, ("generate",))

    async def engine_call(self, request: Any) -> EngineCall:
        """Raises Unreplayable if the server refuses the request."""
        request.model = None  # Any name would have to be the one that is served.
        if not self._options.tool_call_parser and request.tool_choice != "none":
            # The server would refuse the tools. Here they are for the parsers that are replayed.
            request.tool_choice = None
        with mock.patch.object(self._engine, "generate") as generate:
            response = await self._state.openai_serving_chat.create_chat_completion(request)
        if not generate.call_args:
            error = getattr(response, "error", None)
            raise Unreplayable(error.message if error else "beam search has no steps to record")
        (prompt, sampling, _), options = generate.call_args
        return EngineCall(prompt, sampling, dict(options))
