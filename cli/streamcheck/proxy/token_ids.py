"""Implements `--token-ids`: adds the fields that ask for token IDs to a client's request."""

from collections.abc import Awaitable, Callable

import httpx
import msgspec

from streamcheck.capture.apis import Api
from streamcheck.capture.server import BAD_REQUEST_STATUSES
from streamcheck.capture.server_profiles import SGLANG, VLLM


class _RequestFlags(msgspec.Struct):
    stream: bool | None = None
    return_token_ids: bool | msgspec.UnsetType | None = msgspec.UNSET


class TokenIdNegotiator:
    """Tries vLLM's fields, then SGLang's, and then the request just as the client sent it.

    Once a request succeeds, the fields that were refused before it are not tried again.
    """

    def __init__(self, notify: Callable[[str], None]) -> None:
        self._notify = notify
        self._fields_to_try: dict[str, list[bytes]] = {}
        """For each dialect, the alternative sets of fields, each encoded as a JSON object."""
        for dialect, vllm_fields in VLLM.token_fields.items():
            alternatives = map(msgspec.json.encode, (vllm_fields, SGLANG.token_fields[dialect]))
            self._fields_to_try[dialect] = list(dict.fromkeys(alternatives))

    async def send(
        self, api: Api, body: bytes, send_upstream: Callable[[bytes], Awaitable[httpx.Response]]
    ) -> httpx.Response:
        """Send the request until the server accepts its fields, and return the last response."""
        alternatives = self._fields_to_try.get(api.dialect, []) if _may_add_fields(body) else []
        for index, fields in enumerate(alternatives):
            response = await send_upstream(_join_json_objects(body, fields))
            if response.status_code not in BAD_REQUEST_STATUSES:
                if response.is_success:
                    self._fields_to_try[api.dialect] = alternatives[index:]
                return response
            await response.aclose()
        response = await send_upstream(body)
        # Of several requests in flight, only the one that removes the entry prints the notice.
        if alternatives and response.is_success and self._fields_to_try.pop(api.dialect, []):
            self._notify(
                "the server refuses to give token IDs, "
                f"so requests to {api.path} are forwarded unchanged"
            )
        return response


def _may_add_fields(body: bytes) -> bool:
    """Return whether the request asks for a stream, and does not set `return_token_ids` itself."""
    try:
        return msgspec.json.decode(body, type=_RequestFlags) == _RequestFlags(stream=True)
    except (ValueError, RecursionError):
        return False


def _join_json_objects(body: bytes, fields: bytes) -> bytes:
    """Splice the fields in without re-encoding the body, so that the client's bytes are kept."""
    return body.rstrip().removesuffix(b"}") + b"," + fields.removeprefix(b"{")
