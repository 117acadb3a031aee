"""Records one stream from a server."""

import re
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any

import httpx
from msgspec.structs import replace

from streamcheck.capture.address import display_url
from streamcheck.capture.apis import CHAT
from streamcheck.capture.http_proxies import proxy_for
from streamcheck.capture.negotiate import open_stream
from streamcheck.capture.network_errors import without_proxy_password
from streamcheck.capture.receiver import ResponseReceiver
from streamcheck.capture.recording_start import write_header_and_request
from streamcheck.capture.server import (
    RequestRefused,
    ServedModel,
    Server,
    has_stream_content_type,
    read_error_body,
)
from streamcheck.capture.server_family import learn_from_server
from streamcheck.capture.server_profiles import LLAMA_CPP
from streamcheck.capture.token_resolver import TokenResolver
from streamcheck.errors import StreamcheckError
from streamcheck.model.inputs import LoadedInput
from streamcheck.model.model_family import ModelFamily, model_family_in
from streamcheck.model.stream import Chunk, Stream
from streamcheck.model.tokens import TokenTable
from streamcheck.model.wording import shorten
from streamcheck.recording.reader import read_recording
from streamcheck.recording.records import Rendered, Twin, as_bytes, new_header
from streamcheck.recording.writer import Writer
from streamcheck.sources.loading import Loader
from streamcheck.sources.refusals import why_not_a_stream
from streamcheck.wire import Reader, error_message
from streamcheck_parsers.family_table import FamilyTable

_SSE_START = re.compile(rb"\s*(data|event|id|retry|):")
_JSON_LINES_START = re.compile(rb'\{(?!\s*"error")')
_HTML_OR_JSON_START = re.compile(rb"\s*[<{\[]")


@dataclass(kw_only=True)
class RemoteCapture:
    """Sends `body` to `server`, and records the reply at `path`."""

    server: Server
    body: dict[str, Any]
    recorded_model: str | None
    """The model of a recorded request that is being sent again. This server may not have it."""
    model: ServedModel | None = None
    """What `choose_model` has already returned for this server, so that it is not asked again."""
    path: Path
    overwrite: bool
    families: FamilyTable
    model_families: dict[str, ModelFamily | None] = field(default_factory=dict)
    """By the model's name, the family to record. Captures share it, so each is learned once."""
    tokenizer: str | None
    server_parser: str | None
    record_twin: bool
    show_chunks: Callable[[Sequence[Chunk], TokenTable], None]
    notify: Callable[[str], None]
    """Shows the user a notice that does not stop the capture."""
    stop: threading.Event
    """Another thread sets this to end the capture, as Ctrl-C would."""
    _decoded: tuple[Reader, list[Chunk]] | None = None

    def run(self) -> bool:
        """Record the stream. Return False if the user interrupted it.

        A stream that breaks off is still a recording. A reply that is not a stream at all raises
        `StreamcheckError`.
        """
        model = self.model or choose_model(
            self.server, self.body.get("model"), self.recorded_model, self.notify
        )
        resolver = TokenResolver(self.server, model, self.tokenizer, self.families)
        body = {"model": model.name, **self.body, "stream": True}
        prompt_ids: list[int] = []
        if self.server.profile is LLAMA_CPP and self.server.api is CHAT:
            with suppress(StreamcheckError):
                prompt_ids = self.server.rendered_prompt_ids(body)
        body, response, sent_at = open_stream(self.server, body, self.notify)
        with closing(response):
            reads = self._require_stream(response)
            # The file is opened this late so that a failed request never overwrites an old file.
            with Writer(self.path, overwrite=self.overwrite) as writer:
                header = new_header(
                    self.server.api.dialect,
                    url=display_url(response.url),
                    server_version=self.server.name_and_version,
                    server_parser=self.server_parser,
                    command="capture",
                )
                write_header_and_request(writer, header, body, self.server.secrets)
                writer.write_family(from_options := model_family_in(self.families))
                receiver = ResponseReceiver(reads, self.server.secrets, writer, sent_at)
                resolver.on_new_tokens = writer.write_tokens
                self._decode_and_show(receiver, resolver)
                if prompt_ids:
                    writer.write(Rendered(token_ids=prompt_ids))
                    resolver.resolve_sequence(prompt_ids)
                if not from_options and receiver.ending and receiver.ending.by != "client":
                    writer.write_family(self._family_of(model, resolver))
                if self.record_twin and receiver.ending and receiver.ending.by == "server":
                    # The server is silent until it has generated all of a non-streamed reply.
                    self._fetch_twin(body, writer, extra_timeout=2 * receiver.ending.at)
        if resolver.has_unresolved_ids:
            why = f" ({resolver.last_error})" if resolver.last_error else ""
            self.notify(
                f"the token IDs are recorded, but their text could not be found{why}: "
                "pass --tokenizer NAME|DIR to this command, or later to replay or check"
            )
        return bool(receiver.ending and receiver.ending.by != "client")

    def load_recording(self) -> LoadedInput:
        """Load the file that `run` wrote, reusing the chunks that `run` has already decoded."""
        if not self._decoded:
            return Loader(self.families).load(str(self.path))
        reader, chunks = self._decoded
        with self.path.open("rb") as file:
            other_records = b"".join(
                line for line in file if not line.startswith(b'{"type":"wire"')
            )
        stream = read_recording(other_records, str(self.path))
        assert isinstance(stream, Stream)
        return replace(
            stream,
            chunks=chunks,
            dialect=reader.dialect.name,
            sent_done=reader.sent_done,
            ignored_lines=reader.ignored_lines,
        )

    def _family_of(self, model: ServedModel, resolver: TokenResolver) -> ModelFamily | None:
        if model.name not in self.model_families:
            family = learn_from_server(self.server, model, self.families, resolver.model_files)
            self.model_families[model.name] = family
        return self.model_families[model.name]

    def _require_stream(self, response: httpx.Response) -> Iterator[bytes]:
        """Return the response's reads, or raise if its first read shows that it is not a stream."""
        reads = response.iter_bytes()
        with self.server.reporting_network_errors(response.url):
            first = next(reads, b"")
            stream_start = _JSON_LINES_START if self.server.api.dialect == "ollama" else _SSE_START
            if stream_start.match(first) or (
                has_stream_content_type(response) and not _HTML_OR_JSON_START.match(first)
            ):
                return chain([first], reads)
            text = self.server.secrets.mask_message(
                (first + read_error_body(reads)).decode(errors="replace")
            )
        text = without_proxy_password(text, response.url)
        why = why_not_a_stream(text.encode())
        if '"error"' in text:
            why = shorten(error_message(text.encode()), 400)
        if proxy := proxy_for(response.url):
            why += f" (the request went through {proxy.description})"
        raise StreamcheckError(f"{display_url(response.url)} did not stream: {why}")

    def _decode_and_show(self, receiver: ResponseReceiver, resolver: TokenResolver) -> None:
        """Until the stream ends, decode its reads into chunks, resolve the tokens and show them."""
        reader = Reader(self.server.api.dialect)
        chunks: list[Chunk] = []
        try:
            for batch in receiver.batches():
                if self.stop.is_set():
                    receiver.end("client", "the user quit")
                if new := [chunk for wire in batch for chunk in reader.feed(wire.data, wire.at)]:
                    resolver.resolve_new_chunks(new)
                    self.show_chunks(new, resolver.table)
                    chunks += new
            chunks += reader.finish(receiver.last_read_at)
            self._decoded = reader, chunks
        except KeyboardInterrupt:
            receiver.end("client", "Ctrl-C")
            # Ctrl-C can interrupt the loop above at any point, so `chunks` may be incomplete.
            reader = Reader(self.server.api.dialect)
            chunks = reader.feed(b"".join(receiver.received)) + reader.finish()
        except StreamcheckError as error:
            receiver.end("client", str(error))
            raise
        resolver.resolve_all(chunks)
        if reader.first_event and not reader.recognised:
            why = why_not_a_stream(reader.first_event)
            raise StreamcheckError(f"{why}; its bytes are in {self.path}")

    def _fetch_twin(self, body: dict[str, Any], writer: Writer, extra_timeout: float) -> None:
        """Send the request again without streaming, and record the reply."""
        twin_body = {name: value for name, value in body.items() if name != "stream_options"}
        try:
            response = self.server.send_request({**twin_body, "stream": False}, extra_timeout)
            with closing(response), self.server.reporting_network_errors(response.url):
                data = response.read()
        except StreamcheckError as error:
            self.notify(f"the stream is recorded, but the request for --twin failed: {error}")
        else:
            writer.write(Twin(**as_bytes(self.server.secrets.mask_bytes(data))))


def choose_model(
    server: Server, named: object, recorded: str | None, notify: Callable[[str], None]
) -> ServedModel:
    """Identify the server from its list of models, and return the model to use.

    A model that the user named is used even if it is not listed. So is a recording's model,
    unless the server lists exactly one other. With no name, the first listed model is used.
    """
    wanted = named or recorded
    try:
        models = server.models()
    except RequestRefused as refusal:
        if not wanted:
            missing = refusal.status in (httpx.codes.NOT_FOUND, httpx.codes.METHOD_NOT_ALLOWED)
            hint = " (check the URL, or pass --model)" if missing else ""
            raise StreamcheckError(f"{refusal}{hint}") from None
        models = []
    server.identify(models)
    if listed := next((model for model in models if model.name == wanted), None):
        return listed
    if wanted and (named or len(models) != 1):
        return ServedModel(str(wanted))
    if not models:
        url = display_url(server.address.url_for("models"))
        raise StreamcheckError(f"{url} lists no model: check the URL, or pass --model")
    if wanted:
        notify(f"using {models[0].name}, since the server has no {wanted} (see --model)")
    elif len(models) > 1:
        notify(f"using {models[0].name}, the first of {len(models)} models (see --model)")
    return models[0]
