"""Opens a stream that reports its tokens, or as much about them as the server agrees to."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import httpx

from streamcheck.capture.server import BAD_REQUEST_STATUSES, RequestRefused, Server
from streamcheck.capture.server_profiles import FALLBACK_TOKEN_FIELDS, TOKEN_FIELD_NAMES

_USAGE_FIELDS = {"stream_options": {"include_usage": True}}


class OpenedStream(NamedTuple):
    body: dict[str, Any]
    """The request that the server accepted."""
    response: httpx.Response
    """Its body is still unread."""
    sent_at: float
    """The `time.perf_counter()` at which the accepted request was sent."""


def open_stream(
    server: Server, body: dict[str, Any], notify: Callable[[str], None]
) -> OpenedStream:
    """Send the request, with added fields that ask for its tokens and its usage.

    If the server refuses the request, one of those optional fields is dropped and the request is
    sent again. The field is the one that the server's error names or, after a 400 or a 422, the
    first that is left. When there is no such field, the `RequestRefused` is raised.
    """
    dialect = server.api.dialect
    usage_fields = _USAGE_FIELDS if dialect in ("chat", "completions") else {}
    added = {**server.profile.token_fields.get(dialect, {}), **usage_fields}
    body = body | {name: value for name, value in added.items() if name not in body}
    dropped: list[str] = []
    while True:
        sent_at = time.perf_counter()
        try:
            response = server.send_request(body)
        except RequestRefused as refusal:
            optional = [name for name in (*TOKEN_FIELD_NAMES, *_USAGE_FIELDS) if body.get(name)]
            named_in_error = [name for name in optional if name in refusal.server_message]
            if named_in_error:
                field = named_in_error[0]
            elif optional and refusal.status in BAD_REQUEST_STATUSES:
                field = optional[0]
            else:
                raise
            dropped.append(field)
            del body[field]
            if field == "logprobs":
                body.pop("top_logprobs", None)
            elif field == "return_token_ids" and named_in_error and "logprobs" not in dropped:
                body = {**FALLBACK_TOKEN_FIELDS.get(dialect, {}), **body}
        else:
            for name in dropped:
                notify(f"the server refused {name}, so the request was sent again without it")
            return OpenedStream(body, response, sent_at)
