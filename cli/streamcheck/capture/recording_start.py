"""Writes the first records of a recording, with all credentials masked."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from streamcheck.capture.secrets import Secrets
from streamcheck.model.credentials import mask_credentials
from streamcheck.recording.records import Header, RequestBody
from streamcheck.recording.writer import Writer


def write_header_and_request(
    writer: Writer,
    header: Header,
    body: Mapping[str, Any] | None,
    secrets: Secrets,
    added_fields: Sequence[str] = (),
) -> None:
    writer.write(msgspec.structs.replace(header, url=secrets.mask_message(header.url or "")))
    if body is not None:
        writer.write(RequestBody(secrets.mask_strings(mask_credentials(body)), list(added_fields)))
