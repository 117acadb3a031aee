"""The probes: short requests that each take a reply through another path of a server's parsers.

A probe's `unmet` function says what the model failed to do, or returns None. It is asked only about
a reply with no fault in it. Such a reply proves nothing about a path that it never took.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from streamcheck.doctor.translation import merged
from streamcheck.model.output import Output
from streamcheck.wire.requests import chat_function, json_schema_format

STOP_STRING = "\nObservation:"
"""ReAct agents send this. A server holds back text that may be its start, even if it never is."""

CAPITAL = "What is the capital of Portugal? Answer in one sentence."
COMPARISON = "Which is larger, 17 times 3 or 50? Answer in one sentence."
COLOUR = "Name one colour of the rainbow, in one sentence."
FORECAST = "What is the weather forecast for Lisbon for the next 3 days?"
TWO_THINGS = "Get the weather in Oslo and the local time in Tokyo. Call both tools at once."
WEATHER = "What is the weather in Madrid?"
REMARK = "I land in Porto tomorrow."
"""It asks for nothing, so a call shows that the server applied `tool_choice`."""
AS_JSON = "Give the capital of Japan and its population as JSON."
WIDE_TEXT = "Repeat this text exactly, and say nothing else: 日本語 한국어 🦀🌍 café"


def _object(required: list[str], **types: str) -> dict[str, Any]:
    properties = {name: {"type": kind} for name, kind in types.items()}
    return {"type": "object", "properties": properties, "required": required}


TOOLS = [
    chat_function(
        name="get_weather",
        description="Get the weather forecast for a city.",
        parameters=_object(["city"], city="string", days="integer"),
    ),
    chat_function(
        name="get_time",
        description="Get the local time in a city.",
        parameters=_object(["city"], city="string"),
    ),
]
_CITY = _object(["city", "population"], city="string", population="integer")
_JSON_FORMAT = json_schema_format(_CITY | {"additionalProperties": False})
_JSON_FORMAT["json_schema"]["strict"] = True
_CALL_ID = "call00001"
"""Mistral's templates take only IDs of nine letters and digits."""
_TOOL_TURNS: list[dict[str, Any]] = [
    {
        "role": "assistant",
        "content": "",
        "tool_calls": [
            {"id": _CALL_ID, **chat_function(name="get_weather", arguments='{"city": "Madrid"}')}
        ],
    },
    {"role": "tool", "tool_call_id": _CALL_ID, "content": "Sunny, 24 degrees Celsius."},
]


def _no_answer(output: Output) -> str | None:
    return None if output.content.strip() else "the model gave no answer"


def _no_reasoning(output: Output) -> str | None:
    return _no_answer(output) if output.reasoning.strip() else "the reply has no reasoning"


def _still_reasons(output: Output) -> str | None:
    return "the model reasoned anyway" if output.reasoning.strip() else _no_answer(output)


def _no_call(output: Output) -> str | None:
    return None if output.calls else "the model called no tool"


def _too_few_calls(output: Output) -> str | None:
    return "the model made only one call" if len(output.calls) == 1 else _no_call(output)


def _no_wide_character(output: Output) -> str | None:
    is_wide = any(character >= "\u2e80" for character in output.reasoning + output.content)
    return None if is_wide else "the model wrote no wide character"


def _no_reply(output: Output) -> str | None:
    return "the reply is empty" if output.is_empty else None


@dataclass(frozen=True)
class Probe:
    name: str
    request: Mapping[str, Any]
    """Chat-completions fields. For the user's own probe, the fields of the API in use."""
    unmet: Callable[[Output], str | None] = _no_reply
    thinking: bool | None = None
    """Whether it turns reasoning on or off. Each server has its own field for that."""
    adds_stop_to: str | None = None
    """The probe whose request it repeats with a stop string."""
    truncates: str | None = None
    """The probe whose reply it repeats, with a token limit that falls inside the call."""
    twin_of: str | None = None
    """The probe whose request it sends both streamed and not."""
    is_users: bool = False

    @property
    def follows(self) -> str | None:
        """The probe whose reply has to be known first."""
        return self.adds_stop_to or self.truncates or self.twin_of


def _request(prompt: str, *later_turns: Mapping[str, Any], **fields: object) -> dict[str, Any]:
    return {"messages": [{"role": "user", "content": prompt}, *later_turns], **fields}


_ANSWER, _CALL = _request(CAPITAL), _request(FORECAST, tools=TOOLS)
_CALLS = _request(TWO_THINGS, tools=TOOLS)
_STOP = {"stop": [STOP_STRING]}
_NAMED = chat_function(name="get_weather")

PROBES = (
    Probe("answer", _ANSWER, _no_answer),
    Probe("reasoning-on", _request(COMPARISON), _no_reasoning, thinking=True),
    Probe("reasoning-off", _request(COLOUR), _still_reasons, thinking=False),
    Probe("call", _CALL, _no_call),
    Probe("parallel-calls", _CALLS, _too_few_calls),
    Probe("tool-result", _request(WEATHER, *_TOOL_TURNS, tools=TOOLS), _no_answer),
    Probe("named-tool", _request(REMARK, tools=TOOLS, tool_choice=_NAMED), _no_call),
    Probe("required-tool", _request(REMARK, tools=TOOLS, tool_choice="required"), _no_call),
    Probe("json", _request(AS_JSON, response_format=_JSON_FORMAT), _no_answer),
    Probe("wide-characters", _request(WIDE_TEXT), _no_wide_character),
    Probe("stop-string", _ANSWER | _STOP, _no_answer, adds_stop_to="answer"),
    # Held-back text does its harm at a marker, and two calls have the most markers.
    Probe("stop-string-call", _CALLS | _STOP, _no_call, adds_stop_to="parallel-calls"),
    Probe("token-limit", _CALL, truncates="call"),
    Probe("twin", _ANSWER, _no_answer, twin_of="answer"),
    Probe("twin-call", _CALL, _no_call, twin_of="call"),
)
"""The first is the plainest. It is sent alone, to learn what the server takes."""


def users_probes(bodies_by_line: Mapping[int, Mapping[str, Any]]) -> list[Probe]:
    """A checkup is about one model, so the model that a line names is not used."""
    return [
        Probe(f"prompt-{line}", merged(body, {"model": None, "stream": None}), is_users=True)
        for line, body in bodies_by_line.items()
    ]
