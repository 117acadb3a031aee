"""`--token-ids`: asks for IDs in each way that a server may know, and at last as the client did."""

from collections.abc import Awaitable, Callable

import httpx
import msgspec

from streamcheck.capture.apis import Api
from streamcheck.capture.server import MALFORMED
from streamcheck.capture.software import SGLANG, VLLM


class _Asked(msgspec.Struct):
    stream: bool | None = None
    return_token_ids: bool | msgspec.UnsetType | None = msgspec.UNSET


class TokenIds:
    def __init__(self, tell: Callable[[str], None]) -> None:
        self._tell = tell
        self._ways = {
            dialect: list(dict.fromkeys(map(msgspec.json.encode, (ids, SGLANG.evidence[dialect]))))
            for dialect, ids in VLLM.evidence.items()
        }

    async def send(
        self, api: Api, body: bytes, send: Callable[[bytes], Awaitable[httpx.Response]]
    ) -> httpx.Response:
        ways = self._ways.get(api.dialect, []) if _is_open_to_it(body) else []
        # The fields are spliced in, so that the rest of the body keeps its bytes.
        for tried, fields in enumerate(ways):
            response = await send(body.rstrip()[:-1] + b"," + fields[1:])
            if response.status_code not in MALFORMED:
                if response.is_success:
                    self._ways[api.dialect] = ways[tried:]
                return response
            await response.aclose()
        response = await send(body)
        if ways and response.is_success and self._ways.pop(api.dialect, []):
            self._tell(f"the server refuses to give token IDs, so {api.path} goes on unaltered")
        return response


def _is_open_to_it(body: bytes) -> bool:
    """Say whether it asks for a stream, and says nothing about IDs itself."""
    try:
        return msgspec.json.decode(body, type=_Asked) == _Asked(stream=True)
    except (ValueError, RecursionError):
        return False
