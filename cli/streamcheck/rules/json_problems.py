"""Says what keeps a text from being JSON, for the rules on arguments and on content."""

import json
from typing import NamedTuple

from streamcheck.model.arguments import parse_arguments
from streamcheck.model.message import Message, message


class JsonProblem(NamedTuple):
    words: Message
    """It completes a sentence such as "the arguments …" or "the content …"."""
    offset: int


def json_problem(text: str, *, plural: bool) -> JsonProblem | None:
    """Return the first problem, or None if the text is one strict JSON value."""
    be, have, its = ("are", "have", "their") if plural else ("is", "has", "its")
    try:
        parse_arguments(text)
    except json.JSONDecodeError as error:
        rest = text[error.pos :]
        if error.msg == "Extra data":
            return JsonProblem(message(f'{have} "$rest" after {its} end', rest=rest), error.pos)
        if not rest.strip() or error.msg.startswith("Unterminated"):
            return JsonProblem(Message(f"{be} incomplete"), len(text))
        return JsonProblem(message(f'{be} not JSON from "$rest" on', rest=rest[:12]), error.pos)
    except ValueError as error:
        return JsonProblem(message("cannot be read ($why)", why=str(error)), 0)
    return None
