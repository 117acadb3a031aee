"""Opens a stream that reports its tokens, or as much about them as the server agrees to."""

import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import httpx

from streamcheck.capture.server import BAD_REQUEST_STATUSES, RequestRefused, Server
from streamcheck.capture.server_profiles import (
    DYNAMO_EXTRA_FIELDS,
    FALLBACK_TOKEN_FIELDS,
    TOKEN_FIELD_NAMES,
)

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
    if "nvext" in added:
        body = _with_dynamo_fields(body, DYNAMO_EXTRA_FIELDS)
    dropped: list[str] = []
    while True:
        sent_at = time.perf_counter()
        try:
            response = server.send_request(body)
        except RequestRefused as refusal:
            optional = [
                n for n in (*TOKEN_FIELD_NAMES, *_USAGE_FIELDS) if _without(body, n) != body
            ]
            named_in_error = [name for name in optional if name in refusal.server_message]
            if named_in_error:
                field = named_in_error[0]
            elif optional and refusal.status in BAD_REQUEST_STATUSES:
                field = optional[0]
            else:
                raise
            dropped.append(field)
            body = _without(body, field)
            if field == "logprobs":
                body.pop("top_logprobs", None)
            elif field == "return_token_ids" and named_in_error and "logprobs" not in dropped:
                fallback = {} if "nvext" in added else FALLBACK_TOKEN_FIELDS.get(dialect, {})
                body = {**fallback, **body}
        else:
            for name in dropped:
                name = "nvext.extra_fields" if name == "nvext" else name
                notify(f"the server refused {name}, so the request was sent again without it")
            return OpenedStream(body, response, sent_at)


def _without(body: dict[str, Any], name: str) -> dict[str, Any]:
    """Return the body without an optional field. One that is already turned off stays."""
    if name == "nvext":
        return _with_dynamo_fields(body, ())
    return {key: value for key, value in body.items() if key != name or not value}


def _with_dynamo_fields(body: dict[str, Any], wanted: Sequence[str]) -> dict[str, Any]:
    """Set which of our fields `nvext.extra_fields` lists. The user's own settings there stay."""
    nvext = body.get("nvext") or {}
    if not (
        isinstance(nvext, dict) and isinstance(listed := nvext.get("extra_fields") or [], list)
    ):
        return body
    fields = [*(name for name in listed if name not in DYNAMO_EXTRA_FIELDS), *wanted]
    if fields == listed:
        return body
    nvext = {key: value for key, value in nvext.items() if key != "extra_fields"}
    nvext |= {"extra_fields": fields} if fields else {}
    return {
        key: value for key, value in (body | {"nvext": nvext}).items() if key != "nvext" or value
    }
