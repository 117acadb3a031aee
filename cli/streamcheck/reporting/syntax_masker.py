"""Masks text so that a parser still reads it in the same way, for a recording that is shared."""

import re
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from string import ascii_lowercase
from typing import Any

from streamcheck.analysis.result import Analysis
from streamcheck.families.definition import to_definition
from streamcheck.model.request import Request
from streamcheck.reporting.redaction import Masker, masked_request
from streamcheck.wire.requests import chat_function
from streamcheck_parsers.boundary import Token

_WORDS_OF_CALLS = (
    *("name", "arguments", "parameters"),
    *("true", "false", "null", "True", "False", "None"),
)
_KEYS_WITH_MARKUP = ("prompt", "frames", "reasoning", "calls", "answer")
_KEYS_WITH_NAMES = ("parsers", "scenarios", "syntax")
_BY_UTF8_LENGTH = {1: "x", 2: "ä", 3: "文", 4: "🙂"}
_IN_STOP_STRING = {"x": "y", "1": "2", "ä": "ö", "文": "字", "🙂": "🙃"}
_SCHEMA_LISTS = ("anyOf", "oneOf", "allOf", "prefixItems")
_SCHEMA_MAPS = ("properties", "$defs", "definitions")
_JSON_TYPES = ("object", "array", "string", "number", "integer", "boolean", "null")


class SyntaxMasker(Masker):
    """Keeps ASCII punctuation, JSON's literals, the family's own words and each length in bytes.

    The names of the tools and their parameters stay distinct, so a call still fits its schema.
    """

    def __init__(self, analysis: Analysis) -> None:
        super().__init__(analysis)
        self._words = {word: word for word in (*_WORDS_OF_CALLS, *_words_of_families(analysis))}
        request = analysis.loaded.request
        schemas = [*request.tools.values(), request.json_output and request.json_output.schema]
        for name in dict.fromkeys([*request.tools, *_property_names(schemas)]):
            for word in re.findall(r"[A-Za-z]+", name):
                self._words.setdefault(word, _pseudonym(len(word), set(self._words.values())))
        escape = r"\\u[0-9a-fA-F]{4}|\\[bfnrt\\]"
        stop = "|".join(map(re.escape, request.stop_strings)) or "(?!)"
        pattern = rf"({self.markup})|({escape})|([A-Za-z]+)|[0-9]|[^\x00-\x7f]"
        self._syntax = re.compile(pattern)
        self._stop = re.compile(f"({stop})")

    def text(self, text: str) -> str:
        """A stop string is masked with y, so that it matches only where it did."""
        pieces = self._stop.split(text)
        pieces[::2] = (self._syntax.sub(self._replacement, each) for each in pieces[::2])
        pieces[1::2] = map(self._masked_stop, pieces[1::2])
        return "".join(pieces)

    def _masked_stop(self, stop: str) -> str:
        masked = self._syntax.sub(self._replacement, stop)
        changed = zip(masked, stop, strict=True)
        return "".join(new if new == old else _IN_STOP_STRING.get(new, new) for new, old in changed)

    def _replacement(self, found: re.Match[str]) -> str:
        text, (markup, escape, word) = found[0], found.groups()
        if markup:
            return text
        if escape:
            return "\\u0078" if text[1] == "u" else text
        if word:
            return self._words.get(word) or "x" * len(word)
        if text.isascii():
            return "1"
        is_broken = text == "\ufffd" or "\ud800" <= text <= "\udfff"
        return text if is_broken or text.isspace() else _BY_UTF8_LENGTH[len(text.encode())]

    def token_bytes(self, tokens: Sequence[Token]) -> list[bytes]:
        """Mask them as one text, since a character or a word may be spread over several."""
        pieces = [token.data or b"" for token in tokens]
        text = self.text(b"".join(pieces).decode(errors="surrogateescape"))
        masked = text.encode(errors="surrogateescape")
        return [masked[start:end] for start, end in pairwise([0, *accumulate(map(len, pieces))])]

    def request(self, request: Request) -> dict[str, Any]:
        """Return the settings, with the structure of the tools and of the output's schema."""
        body = dict(masked_request(request, self).body)
        body["messages"] = [{"role": "user", "content": "(left out)"}]
        if request.prefill:
            body["messages"].append({"role": "assistant", "content": self.text(request.prefill)})
        if "tools" in body:
            body["tools"] = [
                chat_function(name=self.text(name), parameters=self._schema(schema))
                for name, schema in request.tools.items()
            ]
        if name := request.named_tool:
            body["tool_choice"] = chat_function(name=self.text(name))
        elif body.get("tool_choice") not in (None, "auto", "none", "required"):
            body["tool_choice"] = "required" if request.forces_call else "auto"
        body.pop("response_format", None)
        if output := request.json_output:
            schema = {
                "name": "x",
                "schema": self._schema(output.schema),
                "strict": output.is_strict,
            }
            body["response_format"] = {"type": "json_schema", "json_schema": schema}
        return body

    def _schema(self, schema: object) -> Any:
        """Keep the keywords that decide a value's type, which are the ones that parsers read."""
        if not isinstance(schema, dict):
            return schema if isinstance(schema, bool) else {}
        kept: dict[str, Any] = {}
        for key, value in schema.items():
            if key == "type":
                types = value if isinstance(value, list) else [value]
                kept |= {key: value} if all(each in _JSON_TYPES for each in types) else {}
            elif key in ("items", "additionalProperties"):
                kept[key] = self._schema(value)
            elif key in _SCHEMA_LISTS and isinstance(value, list):
                kept[key] = list(map(self._schema, value))
            elif key in _SCHEMA_MAPS and isinstance(value, dict):
                kept[key] = {self.text(name): self._schema(each) for name, each in value.items()}
            elif key in ("required", "enum") and isinstance(value, list):
                if all(isinstance(each, str) for each in value):
                    kept[key] = list(dict.fromkeys(map(self.text, value)))
            elif key == "$ref" and (found := re.fullmatch(r"(#/\$?def[a-z]+/)([^/]+)", str(value))):
                kept[key] = found[1] + self.text(found[2])
        return kept


def _words_of_families(analysis: Analysis) -> Iterator[str]:
    """Yield the words in the markup of the reply's family, such as `functions` and `analysis`."""
    named = {finding.family for finding in analysis.result.findings}
    own = (analysis.config.family, analysis.detected.family)
    for family in analysis.families:
        if family in own or family.name in named:
            definition = to_definition(family)
            for template in _strings([definition.get(key) for key in _KEYS_WITH_MARKUP]):
                yield from re.findall("[A-Za-z]+", re.sub(r"\{\w+", " ", template))


def _strings(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        yield from _strings([each for key, each in value.items() if key not in _KEYS_WITH_NAMES])
    elif isinstance(value, list | tuple):
        for each in value:
            yield from _strings(each)


def _property_names(schema: object) -> Iterator[str]:
    if isinstance(schema, list):
        for each in schema:
            yield from _property_names(each)
    elif isinstance(schema, dict):
        for key, value in schema.items():
            yield from value if key in _SCHEMA_MAPS and isinstance(value, dict) else ()
            yield from _property_names(value)


def _pseudonym(length: int, taken: set[str]) -> str:
    """Return a word of this length that is mostly x, and is not taken if that is possible."""
    endings = (*ascii_lowercase, *(a + b for a in ascii_lowercase for b in ascii_lowercase))
    words = (ending.rjust(length, "x") for ending in endings if len(ending) <= length)
    return next((word for word in words if word not in taken and word.strip("x")), "x" * length)
