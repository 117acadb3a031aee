"""Removes the long lists of IDs that `--token-ids` asked for from the stream that the client gets.

vLLM puts the prompt's IDs in the first event. For a long prompt that line is larger than aiohttp
will read. Dynamo sends such a list in `nvext`. SGLang sends the prompt's and the reply's IDs in a
last event that has no choices, which also breaks clients that read `choices[0]`. The recording
keeps all of them.
"""

import re

import msgspec

from streamcheck.proxy.token_ids import Fields

# Inside a JSON string the quotes would be escaped, so this never matches the model's text.
_LIST = rb'"prompt_token_ids"\s*:\s*\[[^\]]*+\]'
_PROMPT_IDS = re.compile(rb",\s*%s|%s\s*,?" % (_LIST, _LIST))


def lengthens_events(added: Fields) -> bool:
    return not added.keys().isdisjoint(("return_token_ids", "return_input_ids_in_sglext", "nvext"))


class AddedIdsFilter:
    """It holds back an incomplete line, which no client could use yet, and nothing else."""

    def __init__(self) -> None:
        self._incomplete_line: list[bytes] = []

    def feed(self, data: bytes) -> bytes:
        end = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
        if not end:
            self._incomplete_line.append(data)
            return b""
        lines = b"".join([*self._incomplete_line, data[:end]])
        self._incomplete_line = [data[end:]]
        return _without_ids(lines)

    def flush(self) -> bytes:
        return _without_ids(b"".join(self._incomplete_line))


def _without_ids(lines: bytes) -> bytes:
    if b'"prompt_token_ids"' in lines:
        lines = _PROMPT_IDS.sub(b"", lines)
    if b'"sglext"' in lines:
        lines = b"".join(map(_without_sglang_ids, lines.splitlines(keepends=True)))
    return lines


def _without_sglang_ids(line: bytes) -> bytes:
    try:
        event = msgspec.json.decode(line.removeprefix(b"data:"))
    except (ValueError, RecursionError):
        return line
    match event:
        case {"sglext": {"input_ids": [*_]} | {"output_ids": [*_]} as extension}:
            rest = {k: v for k, v in extension.items() if k not in ("input_ids", "output_ids")}
            if not any([*rest.values(), event.get("choices"), event.get("usage")]):
                return b""
            line_end = line[len(line.rstrip()) :]
            return b"data: " + msgspec.json.encode(event | {"sglext": rest}) + line_end
    return line
