"""Combines the catalogue's difficulties by chance, to find the faults that need two of them."""

import random
from typing import Any, get_args

from msgspec.structs import replace

from streamcheck.model.intended import IntendedCall, IntendedReply, RequestKind, Style
from streamcheck.sources.generated import catalogue
from streamcheck.sources.generated.writing import write
from streamcheck_parsers.family import Family
from streamcheck_parsers.formats import CallFormat

_NAMES = (catalogue.PLAIN_NAME, "add_note", "search", *catalogue.TOOL_NAMES.values())
_KEYS = (catalogue.PLAIN_KEY, "text", "days", "at", "id", "type", *catalogue.KEYS.values())
_FRAGMENTS = (
    *("tide", "noon", "Brest", "the", "7", "é", "潮", "🦀", "true", "None"),
    *(" ", " ", " ", "\n", ", ", ": ", ". ", *"\"'\\/<>{}[]()=&$%*#|"),
)
_REQUESTS: tuple[RequestKind, ...] = ("auto", "hidden-reasoning", "after-tool-result")
_SCALARS = [value for value in catalogue.VALUES.values() if not isinstance(value, list | dict)]


def random_reply(family: Family, call_format: CallFormat | None, seed: str) -> IntendedReply:
    """Return a well-formed reply that the format can express. The seed decides which."""
    chance = random.Random(seed)
    while True:
        reply = _reply(chance, catalogue.opening_marker(family, call_format))
        for each in (reply, replace(reply, style=None)):
            if write(family, call_format, each) is not None:
                return each


def _reply(chance: random.Random, marker: str) -> IntendedReply:
    def prose() -> str:
        text = "So " + _string(chance)
        if chance.random() < 0.3:
            text = chance.choice([*catalogue.PROSE.values()]) + "\n" + text
        if marker[1:] and chance.random() < 0.2:
            text += " " + marker[: chance.randrange(1, len(marker))]
        return text.strip()

    # Two calls to one tool would need arguments that fit one schema.
    names = chance.sample(_NAMES, chance.choice([0, 1, 1, 1, 2, 2, 3]))
    return IntendedReply(
        reasoning=prose() if chance.random() < 0.4 else None,
        content=prose() if not names or chance.random() < 0.3 else "",
        calls=tuple(_call(chance, name) for name in names),
        after=prose() if names and chance.random() < 0.1 else "",
        style=chance.choice(get_args(Style)) if chance.random() < 0.4 else None,
        request=chance.choice(_REQUESTS) if chance.random() < 0.2 else None,
    )


def _call(chance: random.Random, name: str) -> IntendedCall:
    arguments, schemas = {}, {}
    for key in chance.sample(_KEYS, chance.choice([0, 1, 1, 2, 3])):
        if chance.random() < 0.15:
            arguments[key], schemas[key] = chance.choice([*catalogue.TYPED_VALUES.values()])
        else:
            arguments[key] = _value(chance, depth=2)
    return IntendedCall(name, arguments, schemas)


def _value(chance: random.Random, depth: int) -> Any:
    match chance.randrange(6 if depth else 4):
        case 0:
            return _string(chance)
        case 1:
            number = chance.randint(-(10 ** chance.randrange(12)), 10 ** chance.randrange(12))
            return number if chance.random() < 0.5 else number + 0.25
        case 2 | 3:
            return chance.choice(_SCALARS)
        case 4:
            return [_value(chance, depth - 1) for _ in range(chance.randrange(3))]
    return {key: _value(chance, depth - 1) for key in chance.sample(_KEYS, chance.randrange(3))}


def _string(chance: random.Random) -> str:
    return "".join(chance.choices(_FRAGMENTS, k=chance.randint(1, 8))).strip()
