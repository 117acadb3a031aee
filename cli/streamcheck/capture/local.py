"""Records the true steps of a vLLM that runs in a worker."""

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
from streamcheck.model.tokens import TokenTable
from streamcheck.recording.reader import recorded_step
from streamcheck.recording.records import End, Prompt, RequestBody, StepRecord, new_header
from streamcheck.recording.writer import Writer
from streamcheck_parsers.boundary import Delta, LiveParser, ParserContext, Step, Token, Unreplayable
from streamcheck_parsers.worker.local_engine import News

_START_SECONDS = 24 * 3600.0
"""Starting includes the download of the model, and Ctrl-C is always there."""

Show = Callable[[Sequence[RecordedStep], TokenTable, Sequence[Sequence[Delta | None]]], None]


class _Follower:
    """One parser's live column. Whatever goes wrong with it, the recording goes on."""

    def __init__(self, parser: ParserUnderTest, context: ParserContext) -> None:
        self._parser = parser.parser
        self._context = context
        self._lives: dict[int, LiveParser] = {}
        self._failed = False

    def delta(self, choice: int, step: Step) -> Delta | None:
        try:
            if not self._failed:
                if choice not in self._lives:
                    self._lives[choice] = self._parser.follow(self._context)
                return next(iter(self._lives[choice].advance([step]).deltas), None)
        except Unreplayable:  # The verdict at the end meets it again, and says why.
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
                self._introduction: News = self._worker.call(*start, patience=_START_SECONDS)
        except Unreplayable as error:
            why = explain_failure(self.model, str(error), self._worker.log())
            raise StreamcheckError(why) from error
        # A recording travels, so it names a folder without the way to it.
        self._name = Path(self.model).resolve().name if Path(self.model).exists() else self.model

    def run(self, body: dict[str, Any], path: Path, overwrite: bool, show: Show) -> bool:
        """Record one reply, and say whether the user let it finish."""
        body = {**body, "model": self._name, "stream": True}
        table = TokenTable(f"tokenizer {self._name}")
        table.add(self._introduction.tokens)
        try:
            keep_special_tokens = self._a_parser_reads_special_tokens(self._context(body, table))
            news = self._call("generate", body, keep_special_tokens)
        except Unreplayable as error:
            raise StreamcheckError(f"vLLM refused the request: {error}") from error
        with Writer(path, overwrite=overwrite) as writer:
            writer.write(new_header(server_version=self._version, model=self._name))
            writer.write(RequestBody(mask_credentials(body)))
            writer.write(Prompt(news.prompt_ids, news.skips_special_tokens))
            writer.write_tokens(table.source or "", self._introduction.tokens)
            self._record_tokens(news.tokens, table, writer)
            context = self._context(body, table, news.prompt_ids)
            started = time.monotonic()
            try:
                failure = self._follow(context, table, writer, show)
            except KeyboardInterrupt:
                writer.write(End("client", round(time.monotonic() - started, 6), "Ctrl-C"))
                return False
            writer.write(End("server", round(time.monotonic() - started, 6), failure))
        return True

    def _call(self, method: str, *arguments: object) -> News:
        news: News = self._worker.call(method, *arguments, patience=self.timeout)
        return news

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
        return make_context(body, prompt, table, self._introduction.tokenizer, family, families)

    def _a_parser_reads_special_tokens(self, context: ParserContext) -> bool:
        for each in self.parsers:
            with suppress(Unreplayable):
                if not each.parser.skips_special_tokens(context):
                    return True
        return False

    def _record_tokens(self, tokens: list[Token], table: TokenTable, writer: Writer) -> None:
        new = [token for token in tokens if token.id not in table.by_id]
        table.add(new)
        writer.write_tokens(table.source or "", new)

    def _follow(self, context: ParserContext, table: TokenTable, writer: Writer, show: Show) -> str:
        """Return what ended the reply early, if anything did."""
        followers = [_Follower(parser, context) for parser in self.parsers]
        count, heard = 0, time.monotonic()
        while time.monotonic() - heard < self.timeout:
            if self.stop.is_set():
                raise KeyboardInterrupt
            try:
                news = self._call("poll")
            except Unreplayable as error:
                return str(error)
            self._record_tokens(news.tokens, table, writer)
            steps = []
            for choice, (ids, text, finish_reason), stop_reason, at in news.steps:
                record = StepRecord(at, ids, text, choice, finish_reason, stop_reason)
                writer.write(record)
                count += 1
                steps.append(recorded_step(count, record))
            if steps:
                deltas = [[f.delta(s.choice, s.step) for f in followers] for s in news.steps]
                show(steps, table, deltas)
                heard = time.monotonic()
            if news.done:
                return news.error or ""
        return f"no step for {self.timeout:g} s (see --timeout)"
