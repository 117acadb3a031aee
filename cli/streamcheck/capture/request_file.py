"""Reads `--request`, and chooses the API and the server that the request is sent to."""

import os
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec

from streamcheck.capture.address import Address, address_from_variable, parse_address
from streamcheck.capture.apis import Api, api_for_dialect, dialect_of_request
from streamcheck.errors import StreamcheckError
from streamcheck.recording.reader import is_recording
from streamcheck.recording.records import Header, RequestBody
from streamcheck.sources.files import parse_json, read_utf8
from streamcheck.sources.samples import SAMPLES, read_sample


class RequestFile(NamedTuple):
    """The contents of `--request`. Without that option, the fields keep their defaults."""

    body: Mapping[str, Any] = {}
    recording_header: Header | None = None
    """The file's header record, if the file is a recording."""


def read_request_file(name: str) -> RequestFile:
    """Read a request from a JSON file, a recording or a sample."""
    is_sample = name in SAMPLES and not os.path.isfile(name)  # noqa: PTH113 - never raises
    data = read_sample(name) if is_sample else read_utf8(name)
    if not is_recording(data):
        if not isinstance(body := parse_json(data, name), dict):
            raise StreamcheckError(f"{name}: a request must be one JSON object, or a recording")
        return RequestFile(body)
    header = None
    for line in data.splitlines():
        with suppress(ValueError, RecursionError):  # Damaged records and other types are skipped.
            record = msgspec.json.decode(line, type=Header | RequestBody)
            if isinstance(record, RequestBody):
                return RequestFile(record.body, header)
            header = record
    raise StreamcheckError(f"{name}: the recording holds no request: give a prompt or a JSON file")


def choose_api(api_option: str | None, url: str | None, request: RequestFile) -> Api:
    """Return the API to use, which is chat completions unless something indicates another.

    In order of priority: `--api`, an endpoint at the end of the URL, the dialect of the recording,
    and the fields of the request. A recorded request can only be sent in its own dialect.
    """
    endpoint_api = parse_address(url).endpoint_api if url else None
    recorded = request.recording_header.dialect if request.recording_header else None
    if endpoint_api and api_option in (None, endpoint_api.dialect):
        api = endpoint_api
    else:
        dialect = api_option or recorded or dialect_of_request(request.body) or "chat"
        api = api_for_dialect(dialect, request.body)
    if recorded not in (None, api.dialect):
        raise StreamcheckError(
            f"the recording holds a request for the {recorded} API, "
            f"which cannot be sent to {api.path}: give only the server's address, with no API"
        )
    return api


def choose_address(url: str | None, api: Api, request: RequestFile) -> Address:
    """Return the server that `--url` or the API's environment variable names.

    A recording's own URL is never used, only mentioned in the error. Otherwise a file from someone
    else could choose where the user's API key is sent.
    """
    if url:
        return parse_address(url, ollama=api.dialect == "ollama")
    if text := os.environ.get(api.url_variable):
        return address_from_variable(text, api)
    message = f"give the server with --url or {api.url_variable}"
    header = request.recording_header
    if header and header.url:
        raise StreamcheckError(f"{message}: the recording was made at {header.url}")
    raise StreamcheckError(f"{message}, or a model to run with --local")
