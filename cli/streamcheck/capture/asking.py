"""Sends a request with the fields that bring token evidence, and gives up any that is refused."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import httpx

from streamcheck.capture.server import MALFORMED, Refused, Server
from streamcheck.capture.software import EVIDENCE_FIELDS, SECOND_BEST

_USAGE = {"stream_options": {"include_usage": True}}


class Opened(NamedTuple):
    body: dict[str, Any]
    """The request that the server accepted."""
    response: httpx.Response
    sent: float


def open_stream(server: Server, body: dict[str, Any], tell: Callable[[str], None]) -> Opened:
    dialect = server.api.dialect
    usage = _USAGE if dialect in ("chat", "completions") else {}
    wanted = {**server.software.evidence.get(dialect, {}), **usage}
    body = body | {name: value for name, value in wanted.items() if name not in body}
    dropped: list[str] = []
    while True:
        sent = time.perf_counter()
        try:
            response = server.ask(body)
        except Refused as refusal:
            left = [name for name in (*EVIDENCE_FIELDS, *_USAGE) if body.get(name)]
            named = [name for name in left if name in refusal.said]
            if not named and not (refusal.status in MALFORMED and left):
                raise
            dropped.append((named or left)[0])
            del body[dropped[-1]]
            if dropped[-1] == "logprobs":
                body.pop("top_logprobs", None)
            elif named[:1] == ["return_token_ids"] and "logprobs" not in dropped:
                body = {**SECOND_BEST.get(dialect, {}), **body}
        else:
            for name in dropped:
                tell(f"the server refused {name}, so the request went again without it")
            return Opened(body, response, sent)
