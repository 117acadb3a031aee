"""One capture, from finding the model to the last record."""

import re
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import httpx
import msgspec

from streamcheck.capture.address import shown
from streamcheck.capture.pump import Pump
from streamcheck.capture.server import Model, Refused, Server, read_start
from streamcheck.capture.speller import Speller
from streamcheck.errors import StreamcheckError
from streamcheck.model.keys import without_key_fields
from streamcheck.model.stream import Chunk
from streamcheck.model.tokens import TokenTable
from streamcheck.model.wording import shorten
from streamcheck.recording.records import RequestBody, Twin, as_bytes, new_header
from streamcheck.recording.writer import Writer
from streamcheck.sources.saved import why_not_a_stream
from streamcheck.wire.chat import ChatReader, error_message

_EVENT_FIELD = re.compile(rb"\s*(data|event|id|retry|):")
_DOCUMENT = re.compile(rb"\s*[<{\[]")
_ASKED_FOR: dict[str, Any] = {"return_token_ids": True, "stream_options": {"include_usage": True}}
"""Evidence that changes nothing for the model, in the order in which it is given up."""


@dataclass
class Capture:
    server: Server
    body: dict[str, Any]
    path: Path
    overwrite: bool
    tokenizer: str | None
    server_parser: str | None
    twin: bool
    show: Callable[[Sequence[Chunk], TokenTable], None]
    tell: Callable[[str], None]
    stop: threading.Event
    """Set from another thread, it does what Ctrl-C does."""

    def run(self) -> bool:
        """Record the stream, and say whether the user let it finish."""
        model = self._find_model()
        server_version = self.server.version()
        speller = Speller(self.server, model, self.tokenizer)
        body, response, sent = self._open({"model": model.name, **self.body, "stream": True})
        with closing(response):
            reads = self._stream_of(response)
            # The file is made only now, so that a request that fails leaves an old one as it was.
            with Writer(self.path, overwrite=self.overwrite) as writer:
                self._write_start(writer, server_version, body)
                pump = Pump(reads, self.server, writer, sent)
                self._follow(pump, speller, writer)
                if self.twin and pump.ending and pump.ending.by == "server":
                    self._record_twin(body, writer, patience=2 * pump.ending.at)
        if speller.missing:
            problem = f" ({speller.problem})" if speller.problem else ""
            self.tell(
                f"the token IDs are kept, but not their text{problem}: "
                "pass --tokenizer NAME|DIR to replay or check"
            )
        return bool(pump.ending and pump.ending.by != "client")

    def _find_model(self) -> Model:
        wanted = self.body.get("model")
        try:
            models = self.server.models()
        except Refused as refusal:
            if wanted:
                return Model(str(wanted))
            if refusal.status in (httpx.codes.NOT_FOUND, httpx.codes.METHOD_NOT_ALLOWED):
                raise StreamcheckError(f"{refusal} (check the URL, or pass --model)") from None
            raise
        if wanted:
            return next((model for model in models if model.name == wanted), Model(str(wanted)))
        if not models:
            url = shown(self.server.address.api("models"))
            raise StreamcheckError(f"{url} lists no model: check the URL, or pass --model")
        if len(models) > 1:
            self.tell(f"using {models[0].name}, the first of {len(models)} models (see --model)")
        return models[0]

    def _open(self, body: dict[str, Any]) -> tuple[dict[str, Any], httpx.Response, float]:
        """Send the request, giving up the fields that the server refuses."""
        body = {**body, **{name: value for name, value in _ASKED_FOR.items() if name not in body}}
        notes: list[str] = []
        while True:
            sent = time.perf_counter()
            try:
                response = self.server.chat(body)
            except Refused as refusal:
                left = [name for name in _ASKED_FOR if body.get(name)]
                named = [name for name in left if name in refusal.said]
                malformed = refusal.status in (
                    httpx.codes.BAD_REQUEST,
                    httpx.codes.UNPROCESSABLE_ENTITY,
                )
                if not named and not (malformed and left):
                    raise
                dropped = (named or left)[0]
                del body[dropped]
                notes.append(f"the server refused {dropped}, so the request went again without it")
            else:
                for note in notes:
                    self.tell(note)
                return body, response, sent

    def _stream_of(self, response: httpx.Response) -> Iterator[bytes]:
        reads = response.iter_bytes()
        labelled = "event-stream" in response.headers.get("content-type", "")
        with self.server.reaching(response.url):
            first = next(reads, b"")
            if _EVENT_FIELD.match(first) or (labelled and not _DOCUMENT.match(first)):
                return chain([first], reads)
            data = self.server.secrets.mask_message(
                (first + read_start(reads)).decode(errors="replace")
            )
        why = why_not_a_stream(data.encode())
        if '"error"' in data:
            why = shorten(error_message(data.encode()), 400)
        raise StreamcheckError(f"{shown(response.url)} did not stream: {why}")

    def _write_start(
        self, writer: Writer, server_version: str | None, body: dict[str, Any]
    ) -> None:
        header = new_header(
            url=self.server.secrets.mask_message(
                shown(self.server.address.api("chat/completions"))
            ),
            server_version=server_version,
            server_parser=self.server_parser,
        )
        writer.write(header)
        masked = self.server.secrets.mask(msgspec.json.encode(without_key_fields(body)))
        writer.write(RequestBody(msgspec.json.decode(masked)))

    def _follow(self, pump: Pump, speller: Speller, writer: Writer) -> None:
        reader = ChatReader()
        try:
            for batch in pump.batches():
                if self.stop.is_set():
                    pump.end("client", "the user quit")
                if chunks := [chunk for wire in batch for chunk in reader.feed(wire.data, wire.at)]:
                    speller.follow(chunks, writer)
                    self.show(chunks, speller.table)
        except KeyboardInterrupt:
            pump.end("client", "Ctrl-C")
        # An interrupt can fall anywhere in the loop above, so only the pump knows all that came.
        whole = ChatReader()
        chunks = whole.feed(b"".join(pump.received)) + whole.finish()
        speller.finish(chunks, writer)
        if whole.first_event and not whole.is_chat:
            why = why_not_a_stream(whole.first_event)
            raise StreamcheckError(f"{why}; its bytes are in {self.path}")

    def _record_twin(self, body: dict[str, Any], writer: Writer, patience: float) -> None:
        plain = {name: value for name, value in body.items() if name != "stream_options"}
        try:
            response = self.server.chat({**plain, "stream": False}, patience)
            with closing(response), self.server.reaching(response.url):
                data = response.read()
        except StreamcheckError as error:
            self.tell(f"the stream is recorded, but not its twin: {error}")
        else:
            writer.write(Twin(**as_bytes(self.server.secrets.mask(data))))
