"""Records the real steps of a vLLM engine that runs in a worker, for `capture --local`."""

import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from streamcheck.analysis.parser_io import make_context
from streamcheck.analysis.session import Session
from streamcheck.capture.local_failures import explain_failure
from streamcheck.detect.family import Clues, added_token_texts, detect_family
from streamcheck.engines.parser_under_test import ParserUnderTest
from streamcheck.engines.specs import EngineName
from streamcheck.errors import StreamcheckError
from streamcheck.model.credentials import mask_credentials
from streamcheck.model.inputs import RecordedStep
from streamcheck.model.model_family import model_family_in
from streamcheck.model.tokens import TokenTable
from streamcheck.recording.reader import recorded_step
from streamcheck.recording.records import End, Prompt, RequestBody, StepRecord, new_header
from streamcheck.recording.writer import Writer
from streamcheck_parsers.boundary import Delta, LiveParser, ParserContext, Step, Token, Unreplayable
from streamcheck_parsers.worker.local_engine import EngineUpdate

_START_SECONDS = 24 * 3600.0
"""There is in effect no limit: starting may download the model, and the user can press Ctrl-C."""

ShowSteps = Callable[[Sequence[RecordedStep], TokenTable, Sequence[Sequence[Delta | None]]], None]


class _LiveColumn:
    """Runs one parser on the steps as they arrive. If it fails, the recording still goes on."""

    def __init__(self, parser: ParserUnderTest, context: ParserContext) -> None:
        self._parser = parser.runner
        self._context = context
        self._by_choice: dict[int, LiveParser] = {}
        self._failed = False

    def delta(self, choice: int, step: Step) -> Delta | None:
        try:
            if not self._failed:
                if choice not in self._by_choice:
                    self._by_choice[choice] = self._parser.start_live(self._context)
                return next(iter(self._by_choice[choice].advance([step]).deltas), None)
        except Unreplayable:  # The replay at the end fails in the same way, and reports why.
            self._failed = True
        return None


@dataclass
class LocalCapture:
    session: Session
    engine: EngineName
    model: str
    arguments: Sequence[str]
    parsers: Sequence[ParserUnderTest]
    timeout: float
    stop: threading.Event

    def __post_init__(self) -> None:
        self._version = self.session.pool.engine_info(self.engine).version
        self._worker = self.session.pool.worker(self.engine)
        try:
            with self.session.pool.progress(f"starting {self.model}"):
                start = "start_local", self.model, list(self.arguments), self.session.pool.plugins
                self._tokenizer_info: EngineUpdate = self._worker.call(
                    *start, timeout=_START_SECONDS
                )
        except Unreplayable as error:
            why = explain_failure(self.model, str(error), self._worker.log())
            raise StreamcheckError(why) from error
        # Recordings are shared, so a model's folder is recorded without its path.
        self._name = Path(self.model).resolve().name if Path(self.model).exists() else self.model

    def run(self, body: dict[str, Any], path: Path, overwrite: bool, show: ShowSteps) -> bool:
        """Record one reply, and return False if the user interrupted it."""
        body = {**body, "model": self._name, "stream": True}
        table = TokenTable(f"tokenizer {self._name}")
        table.add(self._tokenizer_info.tokens)
        try:
            keep_special_tokens = self._a_parser_reads_special_tokens(self._context(body, table))
            update = self._call("generate", body, keep_special_tokens)
        except Unreplayable as error:
            raise StreamcheckError(f"vLLM refused the request: {error}") from error
        with Writer(path, overwrite=overwrite) as writer:
            writer.write(new_header(server_version=self._version, model=self._name))
            writer.write(RequestBody(mask_credentials(body)))
            writer.write(Prompt(update.prompt_ids, update.skips_special_tokens))
            writer.write_tokens(table.source or "", self._tokenizer_info.tokens)
            writer.write_family(model_family_in(self.session.families))
            self._record_tokens(update.tokens, table, writer)
            context = self._context(body, table, update.prompt_ids)
            started = time.monotonic()
            try:
                failure = self._record_steps(context, table, writer, show)
            except KeyboardInterrupt:
                writer.write(End("client", round(time.monotonic() - started, 6), "Ctrl-C"))
                return False
            writer.write(End("server", round(time.monotonic() - started, 6), failure))
        return True

    def _call(self, method: str, *arguments: object) -> EngineUpdate:
        update: EngineUpdate = self._worker.call(method, *arguments, timeout=self.timeout)
        return update

    def _context(
        self, body: dict[str, Any], table: TokenTable, prompt_ids: Sequence[int] = ()
    ) -> ParserContext:
        """Return what the parsers know before the reply starts."""
        prompt, families = table.decode_prompt(prompt_ids), self.session.families
        vocabulary = added_token_texts(table)
        clues = Clues(
            families, "", prompt=prompt.text or "", vocabulary=vocabulary, model=self._name
        )
        family = detect_family(clues).family
        return make_context(body, prompt, table, self._tokenizer_info.tokenizer, family, families)

    def _a_parser_reads_special_tokens(self, context: ParserContext) -> bool:
        for each in self.parsers:
            with suppress(Unreplayable):
                if not each.runner.detokenizer(context).skips_special_tokens:
                    return True
        return False

    def _record_tokens(self, tokens: list[Token], table: TokenTable, writer: Writer) -> None:
        new = [token for token in tokens if token.id not in table.by_id]
        table.add(new)
        writer.write_tokens(table.source or "", new)

    def _record_steps(
        self, context: ParserContext, table: TokenTable, writer: Writer, show: ShowSteps
    ) -> str:
        """Record steps until the reply ends. Return the error that ended it early, if any."""
        columns = [_LiveColumn(parser, context) for parser in self.parsers]
        count, last_step_at = 0, time.monotonic()
        while time.monotonic() - last_step_at < self.timeout:
            if self.stop.is_set():
                raise KeyboardInterrupt
            try:
                update = self._call("poll")
            except Unreplayable as error:
                return str(error)
            self._record_tokens(update.tokens, table, writer)
            steps = []
            for choice, (ids, text, finish_reason), stop_reason, at in update.steps:
                record = StepRecord(at, ids, text, choice, finish_reason, stop_reason)
                writer.write(record)
                count += 1
                steps.append(recorded_step(count, record))
            if steps:
                deltas = [[c.delta(s.choice, s.step) for c in columns] for s in update.steps]
                show(steps, table, deltas)
                last_step_at = time.monotonic()
            if update.done:
                return update.error or ""
        return f"no step for {self.timeout:g} s (see --timeout)"
