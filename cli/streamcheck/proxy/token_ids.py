"""Implements `--token-ids`: adds the fields that ask for tokens to a client's request."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

import httpx
import msgspec

from streamcheck.capture.apis import Api
from streamcheck.capture.server import BAD_REQUEST_STATUSES
from streamcheck.capture.server_profiles import SGLANG, UNKNOWN, ServerProfile
from streamcheck.proxy.identity import IdentityLookup

Fields = Mapping[str, Any]

_POLL_SECONDS = 0.005
_SWITCHES = ("stream", "echo", "logprobs")
"""The fields whose values decide what may be added."""
_SGLANG_HEADERS = ("x-sglext-return-input-ids", "x-sglext-return-output-ids")
"""A client can ask SGLang for token IDs with these too."""


class TokenIdNegotiator:
    """Tries the fields that the server knows, and then the request just as the client sent it.

    A server that does not say what it is gets vLLM's fields, and then SGLang's. Once a request
    succeeds, the fields that were refused before it are not tried again.
    """

    def __init__(self, notify: Callable[[str], None]) -> None:
        self._notify = notify
        self._fields_to_try: dict[tuple[str | None, str], list[Fields]] = {}
        """The alternative sets of fields, for each server's name and dialect."""

    async def send(
        self,
        api: Api,
        body: bytes,
        headers: httpx.Headers,
        look_up_server: Callable[[], IdentityLookup],
        send_upstream: Callable[[Fields], Awaitable[httpx.Response]],
    ) -> httpx.Response:
        """Send the request until the server accepts the added fields. Return the last response."""
        names = _field_names_if_extendable(api, body)
        if not names or any(name in headers for name in _SGLANG_HEADERS):
            return await send_upstream({})
        profile = await _profile_from(look_up_server())
        key = profile.name, api.dialect
        if key not in self._fields_to_try:
            self._fields_to_try[key] = self._alternatives(profile, api)
        alternatives = self._fields_to_try[key]
        if any(names & fields.keys() for fields in alternatives):  # The client has set one.
            return await send_upstream({})
        for index, fields in enumerate(alternatives):
            response = await send_upstream(fields)
            if response.status_code not in BAD_REQUEST_STATUSES:
                if response.is_success:
                    self._fields_to_try[key] = alternatives[index:]
                return response
            await response.aclose()
        response = await send_upstream({})
        # Of several requests in flight, only the one that empties the list prints the notice.
        if response.is_success and self._fields_to_try[key]:
            self._fields_to_try[key] = []
            self._notify(
                "the server refuses to give token IDs, "
                f"so requests to its {api.dialect} API are forwarded unchanged"
            )
        return response

    def _alternatives(self, profile: ServerProfile, api: Api) -> list[Fields]:
        alternatives: list[Fields] = []
        for each in (UNKNOWN, SGLANG) if profile is UNKNOWN else (profile,):
            if (fields := each.token_fields.get(api.dialect)) and fields not in alternatives:
                alternatives.append(fields)
        if not alternatives:
            self._notify(
                f"there is no way to ask {profile.name or 'this server'} for tokens in the "
                f"{api.dialect} API, so those requests are forwarded unchanged"
            )
        return alternatives


def with_fields(body: bytes, fields: Fields) -> tuple[memoryview, bytes]:
    """Return the two parts of the extended body. The client's bytes are kept, and not copied."""
    if not fields:
        return memoryview(body), b""
    return memoryview(body)[: body.rindex(b"}")], b"," + msgspec.json.encode(fields)[1:]


async def _profile_from(lookup: IdentityLookup) -> ServerProfile:
    """Only a server that has never answered is waited for. Otherwise its last answer is used."""
    while not lookup.has_answer and lookup.is_worth_waiting_for:
        await asyncio.sleep(_POLL_SECONDS)
    return lookup.identity.profile


def _field_names_if_extendable(api: Api, body: bytes) -> set[str]:
    """Return the names of a request's fields, or nothing if it must be forwarded unchanged."""
    try:
        # This runs on the event loop, so the long fields are skipped rather than decoded.
        raw = msgspec.json.decode(body, type=dict[str, msgspec.Raw])
        fields = {k: msgspec.json.decode(v) if k in _SWITCHES else v for k, v in raw.items()}
    except (ValueError, RecursionError):
        try:
            fields = json.loads(body.decode("utf-8-sig", errors="replace"))
        except (ValueError, RecursionError):
            return set()
    if not isinstance(fields, dict) or fields.get("stream", api.dialect == "ollama") is not True:
        return set()
    # When asked for IDs, vLLM's text completions leave the echoed prompt out of their text.
    if api.dialect == "completions" and fields.get("echo"):
        return set()
    # llama.cpp has two names for one setting, and ours would override the client's number.
    return set(fields) | ({"n_probs"} if fields.get("logprobs") else set())
