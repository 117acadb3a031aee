"""Records the HTTP error that a server gave in place of a stream."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from streamcheck.capture.address import display_url
from streamcheck.capture.recording_start import write_header_and_request
from streamcheck.capture.server import RequestRefused, Server
from streamcheck.model.model_family import ModelFamily
from streamcheck.recording.records import Refusal, as_bytes, new_header
from streamcheck.recording.writer import Writer

_NOT_ABOUT_THE_REQUEST = (401, 402, 403, 404, 407, 408, 502, 503, 504)
"""With these statuses a server turns away the client, or a gateway says that it has no server."""


def is_about_the_request(refusal: RequestRefused) -> bool:
    return refusal.status >= 400 and refusal.status not in _NOT_ABOUT_THE_REQUEST


def record_refusal(
    server: Server,
    body: Mapping[str, Any],
    refusal: RequestRefused,
    path: Path,
    server_parser: str | None,
    family: ModelFamily | None = None,
) -> None:
    """The caller has made sure that the file may be overwritten."""
    header = new_header(
        server.api.dialect,
        is_stream=False,
        url=display_url(server.address.url_for(server.api.path)),
        server_version=server.name_and_version,
        server_parser=server_parser,
    )
    with Writer(path, overwrite=True) as writer:
        write_header_and_request(writer, header, {**body, "stream": True}, server.secrets)
        writer.write_family(family)
        writer.write(Refusal(status=refusal.status, **as_bytes(refusal.body.encode())))
