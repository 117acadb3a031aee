"""What the parsers of all private servers share: fitting a reply to the prompt, and the deltas."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from time import perf_counter
from typing import Any, NamedTuple

from streamcheck.engines.servers.process import PrivateServer
from streamcheck.engines.specs import EngineName
from streamcheck.model.stream import Chunk
from streamcheck_parsers.boundary import (
    Crash,
    Delta,
    Detokenizer,
    ForbiddenReply,
    ForcedCallForm,
    LiveParser,
    ParserContext,
    ParserRun,
    Step,
    StepPosition,
    Unreplayable,
)
from streamcheck_parsers.family_table import FamilyTable
from streamcheck_parsers.parser_config import ParserConfig


class Opening(NamedTuple):
    """How the start of a reply is changed to follow this server's prompt, and not its own."""

    thinks: bool
    skipped: int = 0
    """How many of the reply's characters the server's prompt already has."""
    added: str = ""
    """The marker that the reply's prompt had, and that the model must write on this server."""


class ServerParser(ABC):
    """Implements `Parser` with one request to a private server for each list of steps."""

    version: str
    config: ParserConfig
    """The formats that it reads. It has no family if they are not known."""
    label: str
    """What follows the colon in its name."""

    @abstractmethod
    def __init__(
        self, server: PrivateServer, name: EngineName, parser: str, families: FamilyTable
    ) -> None:
        """Start the server, and set the attributes above. `parser` is what follows the colon."""

    @abstractmethod
    def prompt_opens_reasoning(self, context: ParserContext, *, thinks: bool) -> bool | None:
        """Say whether the server's prompt ends inside the reasoning, or None if it is not known."""

    @abstractmethod
    def exchange(
        self, context: ParserContext, steps: Sequence[Step], opening: Opening, *, stream: bool
    ) -> Iterable[tuple[int, Chunk]]:
        """Make the model write the steps. Return each chunk with the index of its step."""

    def detokenizer(self, context: ParserContext) -> Detokenizer:
        return Detokenizer(skips_special_tokens=False)

    def grammar_allows(self, context: ParserContext, token_ids: Sequence[int]) -> bool:
        return True  # The server's grammar is really applied, so `run` raises ForbiddenReply.

    def forced_call_form(self, context: ParserContext) -> ForcedCallForm:
        return "markup"

    def run(
        self,
        context: ParserContext,
        step_lists: Sequence[Sequence[Step]],
        trace_at: StepPosition | None = None,
    ) -> list[ParserRun]:
        return [self._run_one(context, steps, stream=True) for steps in step_lists]

    def run_whole(self, context: ParserContext, reply: Step) -> ParserRun | None:
        return self._run_one(context, [reply], stream=False)

    def start_live(self, context: ParserContext) -> LiveParser:
        raise Unreplayable("it needs the whole reply: record the stream, and then replay it")

    def _run_one(self, context: ParserContext, steps: Sequence[Step], *, stream: bool) -> ParserRun:
        started, run = perf_counter(), ParserRun([Delta()] * len(steps))
        opening = self._opening(context, "".join(step.text for step in steps))
        is_finished = bool(steps[-1].finish_reason)
        for index, chunk in self.exchange(context, steps, opening, stream=stream):
            if chunk.error is not None:
                if is_finished or index < len(steps) - 1:
                    run.crash = Crash(index, "an error event", f"an error: {chunk.error}", "")
                    del run.deltas[index:]
                break
            for sent in chunk.choices:
                # A server cannot be stopped in mid-reply, so what it sends at its end is left out.
                if is_finished or not sent.finish_reason:
                    run.deltas[index] = _joined(run.deltas[index], sent.delta)
                    run.finish_reason = sent.finish_reason or run.finish_reason
        run.seconds = perf_counter() - started
        return run

    def _opening(self, context: ParserContext, text: str) -> Opening:
        family = self.config.family
        if not (family and self.config.reasoning):
            return Opening(thinks=False)
        reasoning = self.config.reasoning[0]
        start = reasoning.start_tag.pattern.match(text.lstrip())
        is_open = family.opens_reasoning(context.prompt or "")
        thinks = is_open or bool(start) or bool(text and reasoning.start_marker.startswith(text))
        opens = self.prompt_opens_reasoning(context, thinks=thinks)
        if opens and not thinks:
            raise ForbiddenReply("this server's prompt opens the reasoning, and the reply has none")
        if opens and not is_open:
            after_marker = text.lstrip()[start.end() :].lstrip("\n") if start else ""
            return Opening(thinks, skipped=len(text) - len(after_marker))
        return Opening(thinks, added=reasoning.start_marker if is_open and opens is False else "")


def last_turn(request: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Return a short conversation that ends as the request's does, which is all a parser reads."""
    question = {"role": "user", "content": "?"}
    match request.get("messages"):
        case [*_, {"role": "assistant", "content": str(prefill)}]:
            return [question, {"role": "assistant", "content": prefill}]
        case [*_, {"role": "tool"}]:
            call = {
                "id": "call00001",
                "type": "function",
                "function": {"name": "f", "arguments": {}},
            }
            answer = {"role": "tool", "tool_call_id": call["id"], "content": "."}
            return [question, {"role": "assistant", "content": "", "tool_calls": [call]}, answer]
    return [question]


def _joined(first: Delta, second: Delta) -> Delta:
    return Delta(
        first.reasoning + second.reasoning,
        first.content + second.content,
        first.tool_calls + second.tool_calls,
    )
