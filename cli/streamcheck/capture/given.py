"""Reads `--request`, and settles which API of which server it goes to."""

import os
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec

from streamcheck.capture.address import Address, parse_address
from streamcheck.capture.apis import Api, api_named, dialect_of_request
from streamcheck.errors import StreamcheckError
from streamcheck.recording.reader import is_recording
from streamcheck.recording.records import Header, RequestBody
from streamcheck.sources.files import parse_json, read_utf8
from streamcheck.sources.samples import SAMPLES, read_sample


class Given(NamedTuple):
    body: Mapping[str, Any] = {}
    header: Header | None = None
    """That of the recording that it came from."""


def read_given(name: str) -> Given:
    is_sample = name in SAMPLES and not os.path.isfile(name)  # noqa: PTH113 - never raises
    data = read_sample(name) if is_sample else read_utf8(name)
    if not is_recording(data):
        if not isinstance(body := parse_json(data, name), dict):
            raise StreamcheckError(f"{name}: a request must be one JSON object, or a recording")
        return Given(body)
    header = None
    for line in data.splitlines():
        with suppress(ValueError, RecursionError):  # Another kind of record, or a damaged one.
            record = msgspec.json.decode(line, type=Header | RequestBody)
            if isinstance(record, RequestBody):
                return Given(record.body, header)
            header = record
    raise StreamcheckError(f"{name}: the recording holds no request")


def find_api(asked: str | None, url: str | None, given: Given) -> Api:
    endpoint = parse_address(url).endpoint if url else None
    recorded = given.header.dialect if given.header else None
    if endpoint and asked in (None, endpoint.dialect):
        api = endpoint
    else:
        api = api_named(asked or recorded or dialect_of_request(given.body) or "chat", given.body)
    if recorded not in (None, api.dialect):
        raise StreamcheckError(
            f"the recording holds a request for the {recorded} API, which {api.path} does not take"
        )
    return api


def find_address(url: str | None, api: Api, given: Given) -> Address:
    """A recording's own URL is only suggested: a stranger's file must not say where a key goes."""
    if typed := url or os.environ.get(api.url_variable):
        return parse_address(typed, ollama=api.dialect == "ollama")
    message = f"give the server with --url or {api.url_variable}"
    if given.header and given.header.url:
        raise StreamcheckError(f"{message}: the recording was made at {given.header.url}")
    raise StreamcheckError(f"{message}, or a model to run with --local")
