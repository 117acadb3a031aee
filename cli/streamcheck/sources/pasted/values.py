"""Parses a printed object into plain data, whichever language printed it.

JSON, Python's reprs, what Node prints and the debug output of Java and Rust differ only in detail.
All have strings, lists, and fields written as `key: value` or `key=value`. So one forgiving parser
reads them all. It never fails and never backtracks: it skips what it cannot place, and says so.
Nothing is evaluated.
"""

import json
import re
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from streamcheck.wire.payloads import MAX_DEPTH, nested_too_deeply_error

ELLIPSIS = "…"
"""Ends a string whose own end is missing."""

_TOKEN = re.compile(
    r"""\s*+(?:
      # Arguments that lost their backslashes, as they do in Markdown: "{"port": "Brest"}"
      "(?P<unescaped_json>\{"\w[^\n]{0,2000}?\})"(?=\s*+[,}\]])
    | (?P<string>
        (?P<prefix>[bu])?(?P<quote>["'`])
        (?P<body>(?:[^\\"'`]++|\\.|(?!(?P=quote))["'`])*+)(?P<end>(?P=quote))?
      )
    | (?P<ellipsis>(?:\.{3,}|…)(?:\ \d++\ more\ \w++)? | [<\[(](?:\.{3,}|…|snip|truncated)[>\])])
    | (?P<hidden>\[(?:Object|Array)\])                           # Node, below its depth limit
    | (?P<number>-?[0-9]++(?:\.[0-9]++)?(?:[eE][-+]?[0-9]++)?(?![\w-]))
    | (?P<open>                                              # {  %{  Chunk(  Chunk[T](  Chunk {
        %?(?:(?P<name>[A-Za-z_]\w*+(?:\.\w++)*+)(?:\[\w*+\](?=\()|\ (?=\{))?)?(?P<bracket>[{\[(])
      )
    | (?P<close>[}\])])
    | <[\w.]++:\ '(?P<enum>[^']*+)'>                             # <Role.USER: 'user'>
    | (?P<opaque><[A-Za-z][^<>\n]{0,200}>)                       # <Client object at 0x7f>
    | (?P<word>[\w$@-]++(?:\.[\w$@-]++)*+)
    | (?P<assign>=>|[:=])
    | (?P<comma>[,;])
    | (?P<plus>\+)
    | (?P<other>\S)
    | $
    )""",
    re.VERBOSE | re.DOTALL,
)
_CONSTANTS = dict.fromkeys(("null", "None", "nil", "undefined", "nan", "NaN", "inf")) | {
    "true": True,
    "True": True,
    "false": False,
    "False": False,
}
_ESCAPE = re.compile(
    r"(?:\\u[0-9a-fA-F]{4})+|\\(?:x[0-9a-fA-F]{2}|U00(?:0[0-9a-fA-F]|10)[0-9a-fA-F]{4}|.)",
    re.DOTALL,
)
_SIMPLE_ESCAPES = {"n": "\n", "t": "\t", "r": "\r", "b": "\b", "f": "\f", "\n": ""}
_LONGEST_NUMBER = 100
_NOTHING = object()


class Fields(dict[str, Any]):
    """An object's fields. `Delta(content='Hi')` has the `class_name` "Delta"."""

    class_name = ""


class Word(str):
    """A value with no quotes, such as Java's `STOP` or a variable in source code."""


@dataclass
class Parsed:
    value: Any = None
    is_json: bool = False
    """The text is valid JSON, and so needed no forgiveness."""
    shortened_keys: set[str] = field(default_factory=set)
    """The keys in whose values something was left out, with "" for the outermost value."""
    is_truncated: bool = False
    """The text ends before the value does, and no `...` says so."""
    is_damaged: bool = False
    """Some of the text was skipped, or was hidden by whatever printed it."""


def parse_value(text: str) -> Parsed:
    """Return the first value in the text. Raises StreamcheckError if it is nested too deeply."""
    if not text.startswith("{'"):
        with suppress(ValueError, RecursionError):
            return Parsed(json.loads(text), is_json=True)
    parser = _Parser(text)
    value = parser.value("", depth=0)
    parser.result.value = None if value is _NOTHING else value
    return parser.result


def unescape(body: str, *, is_bytes: bool = False) -> str:
    """Resolve the escapes of JSON, Python and Go. An unknown one stays as it is.

    In a bytes literal, a byte above 127 becomes the surrogate that `to_bytes` turns back into it.
    """

    def resolve(found: re.Match[str]) -> str:
        escape = found[0]
        if len(escape) == 2:
            char = escape[1]
            return _SIMPLE_ESCAPES.get(char, char if char in "\\/\"'`" else escape)
        if escape[1] == "u":
            return str(json.loads(f'"{escape}"'))  # This joins a surrogate pair.
        code = int(escape[2:], 16)
        return chr(0xDC00 + code if is_bytes and 127 < code < 256 else code)

    return _ESCAPE.sub(resolve, body) if "\\" in body else body


def to_bytes(text: str) -> bytes:
    """Encode text as UTF-8, restoring any invalid bytes that the file had."""
    try:
        return text.encode(errors="surrogateescape")
    except UnicodeEncodeError:
        return text.encode(errors="backslashreplace")


def to_json(value: object) -> bytes:
    return to_bytes(json.dumps(value, ensure_ascii=False))


class _Parser:
    def __init__(self, text: str) -> None:
        self.result = Parsed()
        self._tokens = _TOKEN.finditer(text)
        self._token = next(self._tokens)
        self._kind = self._token.lastgroup
        """The kind of the next token, or None at the end of the text."""
        self._previous_kind: str | None = None

    def _take(self) -> re.Match[str]:
        taken, self._previous_kind = self._token, self._kind
        if self._kind:
            self._token = next(self._tokens)
            self._kind = self._token.lastgroup
        return taken

    def value(self, key: str, depth: int) -> Any:
        """Read one value, or return `_NOTHING` if none starts here. `key` is the field it is in."""
        match self._kind:
            case "string":
                return self._string(key)
            case "open":
                return self._container(key, depth + 1)
            case "number":
                number = self._take()["number"]
                return json.loads(number) if _is_plain(number) else Word(number)
            case "word":
                word = self._take()["word"]
                return _CONSTANTS.get(word, Word(word))
            case "enum" | "unescaped_json":
                token = self._take()
                return token["enum"] or token["unescaped_json"] or ""
            case "opaque":
                self._take()
                return None
            case "hidden":
                self._take()
                self.result.is_damaged = True
                self.result.shortened_keys.add(key)
        return _NOTHING

    def _string(self, key: str) -> str:
        """Read a string, with any that continue it: `'a' 'b'` in Python, `'a' + 'b'` in Node."""
        pieces = []
        while self._kind == "string":
            token = self._take()
            pieces.append(unescape(token["body"], is_bytes=token["prefix"] == "b"))
            if not token["end"]:
                self.result.shortened_keys.add(key)
                has_ellipsis = token["body"].rstrip().endswith(("...", ELLIPSIS))
                self._previous_kind = "ellipsis" if has_ellipsis else "string"
                pieces.append("" if has_ellipsis else ELLIPSIS)
            elif self._kind == "ellipsis" and self._token.start("ellipsis") == token.end():
                self._take()
                self.result.shortened_keys.add(key)
                pieces.append(ELLIPSIS)
            elif self._kind == "plus":
                self._take()
            elif self._kind == "string" and self._token.string.startswith(":", self._token.end()):
                break  # That is the next key, and the comma before it is missing.
        return "".join(pieces)

    def _container(self, key: str, depth: int) -> Any:
        if depth > MAX_DEPTH:
            raise nested_too_deeply_error()
        opening = self._take()
        name, bracket = opening["name"] or "", opening["bracket"]
        fields, items = self._contents(key, depth, has_only_fields=bracket == "{")
        if self._kind is None:
            self.result.shortened_keys.add(key)
            self.result.is_truncated = self._previous_kind != "ellipsis"
        else:
            self._take()
        if not fields and bracket != "{":
            # `Some("a")` and `("a")` stand for their one item, and `Unset()` for no value.
            return items if bracket == "[" or len(items) > 1 else next(iter(items), None)
        fields.class_name = name.rpartition(".")[2]
        self.result.is_damaged |= bool(items) and bracket == "{" and not self.result.is_truncated
        # An object with no key may be the next event, after one that was never closed.
        fields |= {str(n): item for n, item in enumerate(items) if isinstance(item, dict | list)}
        return fields

    def _contents(self, key: str, depth: int, *, has_only_fields: bool) -> tuple[Fields, list[Any]]:
        """Read up to a closing bracket, and return the values that have keys and those that do not.

        Stray words after a comma are someone's remark. Straight after a value, they show that the
        value did not end where it seemed to.
        """
        fields, items, follows_value = Fields(), [], False
        while self._kind not in ("close", None):
            if self._kind == "comma":
                self._take()
                follows_value = False
            elif self._kind == "ellipsis":
                self._take()
                self.result.shortened_keys.add(key)
            elif self._kind in ("assign", "plus", "other"):
                self._take()
                self.result.is_damaged |= follows_value
            elif (item := self.value(key, depth)) is _NOTHING:
                pass
            elif self._kind == "assign" and isinstance(item, str | int):
                self._take()
                self._field(fields, str(item), depth)
                follows_value = True
            elif follows_value or not (has_only_fields and isinstance(item, Word)):
                items.append(item)
                self.result.is_damaged |= bool(fields) and type(item) is str
        return fields, items

    def _field(self, fields: Fields, key: str, depth: int) -> None:
        if self._kind == "ellipsis":
            self._take()
            self.result.shortened_keys.add(key)
        elif (value := self.value(key, depth)) is not _NOTHING:
            self.result.is_damaged |= key in fields and fields[key] != value
            fields[key] = value


def _is_plain(number: str) -> bool:
    """Say whether JSON would accept the number. `007` is more likely a part of an ID."""
    digits = number.removeprefix("-")
    return len(number) <= _LONGEST_NUMBER and not (digits[0] == "0" and digits[1:2].isdigit())
