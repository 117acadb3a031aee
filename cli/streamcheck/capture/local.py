"""Records the true steps of a vLLM that runs in a worker."""

import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from streamcheck.capture.local_failures import explain_failure
from streamcheck.engines.pool import Pool
from streamcheck.engines.specs import EngineName
from streamcheck.errors import StreamcheckError
from streamcheck.judge.detection import infer_family
from streamcheck.judge.replaying import Candidate, context_of
from streamcheck.model.keys import without_key_fields
from streamcheck.model.request import Request
from streamcheck.model.stream import Chunk, Local, Stream
from streamcheck.model.tokens import TokenTable
from streamcheck.recording.reader import step_chunk
from streamcheck.recording.records import End, Prompt, RequestBody, StepRecord, new_header
from streamcheck.recording.writer import Writer
from streamcheck_parsers.boundary import Context, Delta, Live, Step, Token, Unreplayable
from streamcheck_parsers.worker.local_engine import News

_START_SECONDS = 24 * 3600.0
"""Starting includes the download of the model, and Ctrl-C is always there."""

Show = Callable[[Sequence[Chunk], TokenTable, Sequence[Sequence[Delta | None]]], None]


class _Follower:
    """One parser's live column. Whatever goes wrong with it, the recording goes on."""

    def __init__(self, candidate: Candidate, context: Context) -> None:
        self._parser = candidate.parser
        self._context = context
        self._lives: dict[int, Live] = {}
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
    pool: Pool
    engine: EngineName
    model: str
    arguments: Sequence[str]
    candidates: Sequence[Candidate]
    timeout: float
    stop: threading.Event

    def __post_init__(self) -> None:
        self._version = self.pool.offer(self.engine).version
        self._worker = self.pool.worker(self.engine)
        try:
            with self.pool.progress(f"starting {self.model}"):
                start = "start_local", self.model, list(self.arguments), self.pool.plugins
                self._introduction: News = self._worker.call(*start, patience=_START_SECONDS)
        except Unreplayable as error:
            why = explain_failure(self.model, str(error), self._worker.log())
            raise StreamcheckError(why) from error
        # A recording travels, so it names a folder without the way to it.
        self._name = Path(self.model).resolve().name if Path(self.model).exists() else self.model

    def run(self, body: dict[str, Any], path: Path, overwrite: bool, show: Show) -> bool:
        """Record one reply, and say whether the user let it finish."""
        body = {**body, "model": self._name, "stream": True}
        stream = Stream("", [], Request(body), tokenizer=self._introduction.tokenizer)
        stream.tokens = TokenTable(f"tokenizer {self._name}")
        stream.tokens.add(self._introduction.tokens)
        try:
            news = self._call("generate", body, self._a_parser_reads_special_tokens(stream))
        except Unreplayable as error:
            raise StreamcheckError(f"vLLM refused the request: {error}") from error
        with Writer(path, overwrite=overwrite) as writer:
            writer.write(new_header(server_version=self._version, model=self._name))
            writer.write(RequestBody(without_key_fields(body)))
            writer.write(Prompt(news.prompt_ids, news.skips_special_tokens))
            writer.write_tokens(stream.tokens.source or "", self._introduction.tokens)
            self._record_tokens(news.tokens, stream, writer)
            # A new stream, since the first has already settled that it has no prompt.
            stream = replace(
                stream, local=Local(news.prompt_ids, news.skips_special_tokens, self._name)
            )
            started = time.monotonic()
            try:
                failure = self._follow(stream, writer, show)
            except KeyboardInterrupt:
                writer.write(End("client", round(time.monotonic() - started, 6), "Ctrl-C"))
                return False
            writer.write(End("server", round(time.monotonic() - started, 6), failure))
        return True

    def _call(self, method: str, *arguments: object) -> News:
        news: News = self._worker.call(method, *arguments, patience=self.timeout)
        return news

    def _context(self, stream: Stream) -> Context:
        return context_of(stream, infer_family(stream, [])[0])

    def _a_parser_reads_special_tokens(self, stream: Stream) -> bool:
        for candidate in self.candidates:
            with suppress(Unreplayable):
                if not candidate.parser.skips_special_tokens(self._context(stream)):
                    return True
        return False

    def _record_tokens(self, tokens: list[Token], stream: Stream, writer: Writer) -> None:
        new = [token for token in tokens if token.id not in stream.tokens.by_id]
        stream.tokens.add(new)
        writer.write_tokens(stream.tokens.source or "", new)

    def _follow(self, stream: Stream, writer: Writer, show: Show) -> str:
        """Return what ended the reply early, if anything did."""
        context = self._context(stream)
        followers = [_Follower(candidate, context) for candidate in self.candidates]
        count, heard = 0, time.monotonic()
        while time.monotonic() - heard < self.timeout:
            if self.stop.is_set():
                raise KeyboardInterrupt
            try:
                news = self._call("poll")
            except Unreplayable as error:
                return str(error)
            self._record_tokens(news.tokens, stream, writer)
            chunks = []
            for choice, (ids, text, finish_reason), stop_reason, at in news.steps:
                record = StepRecord(at, ids, text, choice, finish_reason, stop_reason)
                writer.write(record)
                count += 1
                chunks.append(step_chunk(count, record))
            if chunks:
                deltas = [[f.delta(s.choice, s.step) for f in followers] for s in news.steps]
                show(chunks, stream.tokens, deltas)
                heard = time.monotonic()
            if news.done:
                return news.error or ""
        return f"no step for {self.timeout:g} s (see --timeout)"
