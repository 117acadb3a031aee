"""One capture, from finding the model to the last record."""

import re
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import httpx
from msgspec.structs import replace

from streamcheck.capture.address import shown
from streamcheck.capture.apis import CHAT
from streamcheck.capture.asking import open_stream
from streamcheck.capture.opening import write_opening
from streamcheck.capture.pump import Pump
from streamcheck.capture.server import Model, Refused, Server, read_start, streams
from streamcheck.capture.software import LLAMA_CPP
from streamcheck.capture.token_resolver import TokenResolver
from streamcheck.errors import StreamcheckError
from streamcheck.model.inputs import LoadedInput
from streamcheck.model.stream import Chunk, Stream
from streamcheck.model.tokens import TokenTable
from streamcheck.model.wording import shorten
from streamcheck.recording.reader import read_recording
from streamcheck.recording.records import Rendered, Twin, as_bytes, new_header
from streamcheck.recording.writer import Writer
from streamcheck.sources.loading import Loader
from streamcheck.sources.saved import why_not_a_stream
from streamcheck.wire import Reader, error_message
from streamcheck_parsers.family_table import FamilyTable

_EVENT_FIELD = re.compile(rb"\s*(data|event|id|retry|):")
_DOCUMENT = re.compile(rb"\s*[<{\[]")
_JSON_LINE = re.compile(rb'\{(?!\s*"error")')


@dataclass
class Capture:
    server: Server
    body: dict[str, Any]
    recorded_model: str | None
    """That of a request that is sent again, which another server may not have."""
    path: Path
    overwrite: bool
    families: FamilyTable
    tokenizer: str | None
    server_parser: str | None
    twin: bool
    show: Callable[[Sequence[Chunk], TokenTable], None]
    tell: Callable[[str], None]
    stop: threading.Event
    """Set from another thread, it does what Ctrl-C does."""
    _decoded: tuple[Reader, list[Chunk]] | None = None

    def run(self) -> bool:
        """Record the stream, and say whether the user let it finish."""
        model = self._find_model()
        resolver = TokenResolver(self.server, model, self.tokenizer, self.families)
        body = {"model": model.name, **self.body, "stream": True}
        prompt_ids: list[int] = []
        if self.server.software is LLAMA_CPP and self.server.api is CHAT:
            with suppress(StreamcheckError):
                prompt_ids = self.server.rendered_prompt(body)
        body, response, sent = open_stream(self.server, body, self.tell)
        with closing(response):
            reads = self._stream_of(response)
            # The file is made only now, so that a request that fails leaves an old one as it was.
            with Writer(self.path, overwrite=self.overwrite) as writer:
                header = new_header(
                    self.server.api.dialect,
                    url=shown(response.url),
                    server_version=self.server.title,
                    server_parser=self.server_parser,
                )
                write_opening(writer, header, body, self.server.secrets)
                pump = Pump(reads, self.server.secrets, writer, sent)
                resolver.keep = writer.write_tokens
                self._follow(pump, resolver)
                if prompt_ids:
                    writer.write(Rendered(token_ids=prompt_ids))
                    resolver.spell(prompt_ids)
                if self.twin and pump.ending and pump.ending.by == "server":
                    self._record_twin(body, writer, patience=2 * pump.ending.at)
        if resolver.missing:
            problem = f" ({resolver.problem})" if resolver.problem else ""
            self.tell(
                f"the token IDs are kept, but not their text{problem}: "
                "pass --tokenizer NAME|DIR to replay or check"
            )
        return bool(pump.ending and pump.ending.by != "client")

    def recorded(self) -> LoadedInput:
        """Return what opening the file gives, without decoding its chunks a second time."""
        if not self._decoded:
            return Loader(self.families).load(str(self.path))
        reader, chunks = self._decoded
        with self.path.open("rb") as file:
            rest = b"".join(line for line in file if not line.startswith(b'{"type":"wire"'))
        stream = read_recording(rest, str(self.path))
        assert isinstance(stream, Stream)
        return replace(
            stream,
            chunks=chunks,
            dialect=reader.dialect.name,
            sent_done=reader.sent_done,
            ignored_lines=reader.strays,
        )

    def _find_model(self) -> Model:
        wanted = self.body.get("model") or self.recorded_model
        try:
            models = self.server.models()
        except Refused as refusal:
            if not wanted:
                missing = refusal.status in (httpx.codes.NOT_FOUND, httpx.codes.METHOD_NOT_ALLOWED)
                cure = " (check the URL, or pass --model)" if missing else ""
                raise StreamcheckError(f"{refusal}{cure}") from None
            models = []
        self.server.identify(models)
        if listed := next((model for model in models if model.name == wanted), None):
            return listed
        if wanted and (self.body.get("model") or len(models) != 1):
            return Model(str(wanted))
        if not models:
            url = shown(self.server.address.api("models"))
            raise StreamcheckError(f"{url} lists no model: check the URL, or pass --model")
        if wanted:
            self.tell(f"using {models[0].name}, since the server has no {wanted} (see --model)")
        elif len(models) > 1:
            self.tell(f"using {models[0].name}, the first of {len(models)} models (see --model)")
        return models[0]

    def _stream_of(self, response: httpx.Response) -> Iterator[bytes]:
        reads = response.iter_bytes()
        with self.server.reaching(response.url):
            first = next(reads, b"")
            start = _JSON_LINE if self.server.api.dialect == "ollama" else _EVENT_FIELD
            if start.match(first) or (streams(response) and not _DOCUMENT.match(first)):
                return chain([first], reads)
            data = self.server.secrets.mask_message(
                (first + read_start(reads)).decode(errors="replace")
            )
        why = why_not_a_stream(data.encode())
        if '"error"' in data:
            why = shorten(error_message(data.encode()), 400)
        raise StreamcheckError(f"{shown(response.url)} did not stream: {why}")

    def _follow(self, pump: Pump, resolver: TokenResolver) -> None:
        reader = Reader(self.server.api.dialect)
        chunks: list[Chunk] = []
        try:
            for batch in pump.batches():
                if self.stop.is_set():
                    pump.end("client", "the user quit")
                if new := [chunk for wire in batch for chunk in reader.feed(wire.data, wire.at)]:
                    resolver.follow(new)
                    self.show(new, resolver.table)
                    chunks += new
            chunks += reader.finish(pump.last_read)
            self._decoded = reader, chunks
        except KeyboardInterrupt:
            pump.end("client", "Ctrl-C")
            # It can fall anywhere in the loop above, so only the pump knows all that came.
            reader = Reader(self.server.api.dialect)
            chunks = reader.feed(b"".join(pump.received)) + reader.finish()
        except StreamcheckError as error:
            pump.end("client", str(error))
            raise
        resolver.finish(chunks)
        if reader.first_event and not reader.recognised:
            why = why_not_a_stream(reader.first_event)
            raise StreamcheckError(f"{why}; its bytes are in {self.path}")

    def _record_twin(self, body: dict[str, Any], writer: Writer, patience: float) -> None:
        plain = {name: value for name, value in body.items() if name != "stream_options"}
        try:
            response = self.server.ask({**plain, "stream": False}, patience)
            with closing(response), self.server.reaching(response.url):
                data = response.read()
        except StreamcheckError as error:
            self.tell(f"the stream is recorded, but not its twin: {error}")
        else:
            writer.write(Twin(**as_bytes(self.server.secrets.mask(data))))
