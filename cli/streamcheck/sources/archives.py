"""Takes the HTTP exchanges out of a VCR cassette or a HAR file.

These must be parsed as the YAML or JSON that they are. YAML folds long lines and doubles quotes, so
reading a cassette as text would put spaces and quotes into the reply.
"""

import base64
import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from streamcheck.errors import StreamcheckError
from streamcheck.sources.files import decompress
from streamcheck.sources.margins import without_margin
from streamcheck.wire.payloads import MAX_DEPTH, enforce_depth_limit, json_or_none

_SEARCHED_BYTES = 1 << 18
_ARCHIVE_KEY = re.compile(rb'"log"|interactions|request:|then:|string: ')
_JSON_ARCHIVE = re.compile(
    rb'\s*+\{(?=.{0,400}?"(?:log"\s*+:\s*+\{|(?:http_)?interactions"\s*+:\s*+\[))', re.DOTALL
)
_YAML_ARCHIVE = re.compile(
    rb"""^[ \t]*+(?:(?:(?:http_)?interactions|-\ request|then):[ \t]*+$
         |string:\ (?:["'](?:data:|event:|\{)|\||!!?binary))""",
    re.MULTILINE | re.VERBOSE,
)
_FENCE = re.compile(rb"^[ \t]*+```.*$", re.MULTILINE)
_REQUEST_KEYS, _RESPONSE_KEYS = ("request", "when"), ("response", "then")
_BODY_KEYS = ("body", "content", "postData", "string", "text", "data", "base64_string")
_MAX_ALIAS_GROWTH = 100
"""YAML's aliases may make a document this many times larger than its text."""


class Exchange(NamedTuple):
    request: dict[str, Any] | None
    """The request's JSON body."""
    response: bytes


def find_archive(data: bytes) -> bytes | None:
    """Return the data if it is an archive, or else its first fenced block that is one."""
    if not _ARCHIVE_KEY.search(data, 0, _SEARCHED_BYTES):
        return None
    text = without_margin(data)
    first, *others = _FENCE.split(text)
    if _is_archive(first):
        return text
    return next(filter(_is_archive, map(without_margin, others)), None)


def _is_archive(data: bytes) -> bool:
    return bool(_JSON_ARCHIVE.match(data) or _YAML_ARCHIVE.search(data, 0, _SEARCHED_BYTES))


def read_archive(data: bytes) -> list[Exchange]:
    """Return the exchanges in order. Raises StreamcheckError if the file cannot be parsed."""
    text = data.decode(errors="replace")
    if not _JSON_ARCHIVE.match(data):
        return list(_exchanges_in(_load_yaml(text)))
    enforce_depth_limit(data)
    try:
        return list(_exchanges_in(json.loads(text)))
    except ValueError as error:
        raise StreamcheckError(f"this HAR file or cassette is not valid JSON: {error}") from error


def _load_yaml(text: str) -> list[Any]:
    import yaml

    class Loader(yaml.CSafeLoader):
        """Gives nothing for a tag such as `!!python/object`, which some cassettes have."""

    Loader.add_constructor(None, lambda *_: None)
    # This is how Ruby spells `!!binary`.
    Loader.add_constructor("!binary", Loader.yaml_constructors["tag:yaml.org,2002:binary"])
    try:
        _enforce_limits(yaml.parse(text, Loader), len(text))
        return list(yaml.load_all(text, Loader))
    except (yaml.YAMLError, ValueError, TypeError, LookupError, AttributeError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f" at line {mark.line + 1}" if mark else ""
        raise StreamcheckError(
            f"this cassette is not valid YAML{where}: pass the whole file, as it was recorded"
        ) from error


def _enforce_limits(events: Iterator[Any], text_length: int) -> None:
    """Refuse a document that is nested too deeply, or that its aliases make enormous."""
    import yaml

    size, sizes, open_collections = 0, {}, []
    for event in events:
        if isinstance(event, yaml.CollectionStartEvent):
            open_collections.append((event.anchor, size))
            size += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = open_collections.pop()
            sizes[anchor] = size - start
        elif isinstance(event, yaml.ScalarEvent):
            sizes[event.anchor] = len(event.value) + 1
            size += sizes[event.anchor]
        elif isinstance(event, yaml.AliasEvent):  # One that is inside its own anchor has no end.
            size += sizes.get(event.anchor, _MAX_ALIAS_GROWTH * text_length)
        if len(open_collections) > MAX_DEPTH or size > _MAX_ALIAS_GROWTH * text_length:
            raise StreamcheckError("this YAML is nested too deeply, or repeats too much of itself")


def _exchanges_in(value: object, depth: int = 0) -> Iterator[Exchange]:
    if depth > MAX_DEPTH:
        return
    if isinstance(value, dict):
        response = next((value[key] for key in _RESPONSE_KEYS if key in value), None)
        if isinstance(response, dict) or "string" in value:
            request = next((value[key] for key in _REQUEST_KEYS if key in value), None)
            body = json_or_none(_body_of(request))
            response_body = decompress(_body_of(response or value), _encoding_of(response))
            yield Exchange(body if isinstance(body, dict) else None, response_body)
            return
        value = list(value.values())
    for item in value if isinstance(value, list) else ():
        yield from _exchanges_in(item, depth + 1)


def _body_of(value: object, depth: int = 0) -> bytes:
    """Each recorder has its own name for the body, and may wrap it once more."""
    if isinstance(value, str | bytes):
        return value.encode(errors="replace") if isinstance(value, str) else value
    if not isinstance(value, dict) or depth > 2:
        return b""
    if "parsed_body" in value:
        return json.dumps(value["parsed_body"], default=str, skipkeys=True).encode()
    key = next((key for key in _BODY_KEYS if value.get(key)), None)
    body = _body_of(value.get(key), depth + 1)
    if key == "base64_string" or value.get("encoding") == "base64":
        try:
            return base64.b64decode(body)
        except ValueError as error:
            raise StreamcheckError("a body in it is not valid base64") from error
    return body


def _encoding_of(response: object) -> str:
    """Return a cassette's Content-Encoding. HAR lists its headers, and its bodies are decoded."""
    headers = response.get("headers") if isinstance(response, dict) else None
    for name, value in headers.items() if isinstance(headers, dict) else ():
        if str(name).lower() == "content-encoding":
            return str(value[0] if isinstance(value, list) and value else value)
    return ""
