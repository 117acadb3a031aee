"""Replies written in a family's format, so that a parser can be tested with no model.

The fixed scenarios are written here. The others are generated from an intended message: see
`generated/`.
"""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import count
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from streamcheck.errors import StreamcheckError
from streamcheck.model.inputs import RawText
from streamcheck.model.intended import IntendedReply
from streamcheck.model.request import Request
from streamcheck.model.wording import shorten
from streamcheck.sources.generated.catalogue import catalogue
from streamcheck.sources.generated.random_replies import random_reply
from streamcheck.sources.generated.requests import QUESTION, plain_request, prompt_for, request_for
from streamcheck.sources.generated.slips import SLIP_NAME, slipped_replies
from streamcheck.sources.generated.writing import as_written_by, write
from streamcheck.sources.raw import tokenize_reply
from streamcheck.sources.samples import SCENARIO_PREFIX
from streamcheck.tokens.rewrite import missing_stop_token
from streamcheck_parsers.family import Family
from streamcheck_parsers.family_table import FamilyTable
from streamcheck_parsers.formats import CallFormat, Tagged
from streamcheck_parsers.names import suggest
from streamcheck_parsers.parser_config import ParserConfig
from streamcheck_parsers.writing import Call, write_calls, write_prompt, write_reply

RANDOM_REPLIES = 6
"""How many random replies a sweep tries in each format, if it has no budget for more."""

_FIXED_NAMES = (
    *("answer", "reasoning", "call", "parallel-calls", "call-after-reasoning", "call-in-reasoning"),
    *("text-before-call", "text-around-call", "no-arguments", "nested-arguments"),
    *("typed-arguments", "quoted-marker"),
)
_RANDOM_NAME = re.compile(r"random--?\d+-\d+")
_REASON = "the scenario's name"
_PARAMETERS = {
    "get_tide": {"port": "string"},
    "get_time": {},
    "add_note": {"text": "string", "place": "object"},
    "edit_file": {"code": "string", "zip": "string", "line": "integer", "save": "boolean"},
}
TOOLS = [
    {
        "type": "function",
        "function": {
            "name": name,
            "parameters": {"type": "object", "properties": {k: {"type": t} for k, t in of.items()}},
        },
    }
    for name, of in _PARAMETERS.items()
]


class Scenario(NamedTuple):
    family: Family
    text: str
    """What the model writes. The fields below are the reply that a parser should make of it."""
    reasoning: str | None
    content: str
    calls: tuple[Call, ...]


def _scenarios(family: Family, call_format: CallFormat | None) -> dict[str, Scenario]:
    thought = None if family.thinking_on_suffix is None else "The tide table will know."

    def reply(content: str, *calls: Call, reasoning: str | None = thought) -> Scenario:
        text = write_reply(family, call_format, reasoning, content, calls)
        return Scenario(family, text, reasoning, content, calls)

    found = {}
    if family.thinking_off_suffix is not None:
        found["answer"] = reply("High tide is at noon, and 1 < 2.", reasoning=None)
    if thought:
        found["reasoning"] = reply("High tide is at noon.")
    if not call_format:
        return found
    tide = Call("get_tide", {"port": "Brest"})
    call, around = reply("", tide), reply("Checking now.", tide)
    found["call"] = call
    if not (call_format.is_single or call.text.endswith(family.stop_tokens)):
        found["parallel-calls"] = reply("", tide, Call("get_tide", {"port": "Vigo"}))
    if thought and not family.frames and not call_format.allows_bare_calls:
        start = call.text[: call.text.index(thought) + len(thought)]
        markup, close = write_calls(call_format, [tide]), family.reasoning[0].end_marker
        found["call-after-reasoning"] = call._replace(text=start + close + markup)
        found["call-in-reasoning"] = call._replace(text=start + markup)
    needs_answer_start = call_format.allows_bare_calls and not call_format.section_start
    if family.frames or not call_format.section_end:
        if family.answer_layout.text_and_calls and (family.frames or not needs_answer_start):
            found["text-before-call"] = around
    else:
        after = "\nOne moment."
        found["text-around-call"] = around._replace(
            text=around.text + after, content=around.content + after
        )
    place: dict[str, object] = {"at": [1, {"b": None}]}
    if isinstance(call_format.syntax, Tagged) and call_format.syntax.list_item_key:
        place = {"at": {"pier": "north"}}  # Nested tags have no types unless the schema gives them.
    edit = {"code": '    say("hi")\n', "zip": "10115", "line": 7, "save": False}
    found["no-arguments"] = reply("", Call("get_time", {}))
    found["nested-arguments"] = reply("", Call("add_note", {"text": "é 日本 🦀", "place": place}))
    found["typed-arguments"] = reply("", Call("edit_file", edit))
    if marker := call_format.section_end or call_format.section_start:
        found["quoted-marker"] = reply("", Call("add_note", {"text": f"End with {marker} here"}))
    return found


def scenarios_of(config: ParserConfig, families: FamilyTable) -> dict[str, Scenario]:
    """Return the scenarios in the config's call formats or, with none, in its family's first."""
    family, sets = _family_and_sets(config, families)
    return {
        f"{SCENARIO_PREFIX}{set_name}/{name}": scenario
        for set_name, call_format in sets.items()
        for name, scenario in _scenarios(family, call_format).items()
    }


def scenario_configs(families: FamilyTable) -> dict[str, ParserConfig]:
    """Return, by the name of each set of scenarios, the parsers that a server needs for it."""
    configs: dict[str, ParserConfig] = {}
    for family in families:
        reasoning = () if family.thinking_on_suffix is None else family.reasoning
        for name, call_format in _sets(family, family.calls).items():
            calls = (call_format,) if call_format else ()
            configs.setdefault(name, ParserConfig(family, reasoning, calls))
    return configs


def _sets(family: Family, formats: Sequence[CallFormat]) -> Mapping[str, CallFormat | None]:
    """Return each format by the name of its set. A family without calls has one set too."""
    if not formats:
        return {family.name: None}
    return {each.scenario_set: each for each in formats if each.scenario_set}


def _family_and_sets(
    config: ParserConfig, families: FamilyTable
) -> tuple[Family, Mapping[str, CallFormat | None]]:
    family = config.family or families.fallback
    return family, _sets(family, config.calls or family.calls[:1])


def generated_replies(
    config: ParserConfig, families: FamilyTable, seed: int = 0
) -> dict[str, IntendedReply]:
    """Return the generated replies that the config's formats can express, by their full names."""
    family, sets = _family_and_sets(config, families)
    found = {}
    for set_name, call_format in sets.items():
        replies = catalogue(family, call_format)
        for number in range(1, RANDOM_REPLIES + 1):
            name = f"random-{seed}-{number}"
            replies[name] = random_reply(family, call_format, name)
        for name, reply in replies.items():
            if write(family, call_format, reply) is not None:
                found[f"{SCENARIO_PREFIX}{set_name}/{name}"] = reply
    return found


def slip_names(config: ParserConfig, families: FamilyTable) -> list[str]:
    """Return the names of the replies with misplaced markers, on which `diff` compares parsers."""
    family, sets = _family_and_sets(config, families)
    return [
        f"{SCENARIO_PREFIX}{set_name}/{name}"
        for set_name, call_format in sets.items()
        for name in slipped_replies(family, call_format)
    ]


def further_random_names(config: ParserConfig, families: FamilyTable, seed: int) -> Iterator[str]:
    """Yield, without end, the names of the random replies that `generated_replies` leaves out."""
    _, sets = _family_and_sets(config, families)
    if sets:
        for number in count(RANDOM_REPLIES + 1):
            yield from (f"{SCENARIO_PREFIX}{each}/random-{seed}-{number}" for each in sets)


def is_generated(name: str) -> bool:
    """Say whether this is the name of a generated reply, and not of a fixed scenario or a file."""
    return name.startswith(SCENARIO_PREFIX) and name.partition("/")[2] not in _FIXED_NAMES


def set_of(name: str) -> str:
    """Return the SET of `scenario:SET/NAME`."""
    return name.removeprefix(SCENARIO_PREFIX).partition("/")[0]


def name_of_reply(set_name: str, reply: IntendedReply) -> str:
    """Return a name that holds the whole reply. It is ASCII, so that any terminal can copy it."""
    written = json.dumps(msgspec.to_builtins(reply), separators=(",", ":"))
    return f"{SCENARIO_PREFIX}{set_name}/{written}"


def load_scenario(name: str, tokenizer: str | None, families: FamilyTable) -> RawText:
    """Open `scenario:SET/NAME`, where NAME may also be an intended reply as JSON."""
    configs = scenario_configs(families)
    if not (config := configs.get(set_of(name))) or not config.family:
        others = [f"{SCENARIO_PREFIX}{each}/call" for each in configs]
        raise StreamcheckError(f"there is no {name}: {suggest(name, others)}")
    family, call_format = config.family, next(iter(config.calls), None)
    if name not in (fixed := scenarios_of(config, families)):
        reply = _intended_reply(name, family, call_format)
        if reply is None:
            others = [*fixed, *generated_replies(config, families)]
            raise StreamcheckError(f"there is no {name}: {suggest(name, others)}")
        if loaded := load_generated(name, reply, config, tokenizer, families):
            return loaded
        raise StreamcheckError(
            f"{shorten(name)}: the {set_of(name)} format cannot express this reply: try another set"
        )
    _, text, reasoning, _, calls = fixed[name]
    body = plain_request(family, thinks=reasoning is not None) | ({"tools": TOOLS} if calls else {})
    prompt = write_prompt(family, QUESTION, thinks=reasoning is not None)
    text += missing_stop_token(family, text, has_calls=bool(calls))
    return tokenize_reply(name, prompt, text, Request(body), family, _REASON, tokenizer, families)


def load_generated(
    name: str,
    reply: IntendedReply,
    config: ParserConfig,
    tokenizer: str | None,
    families: FamilyTable,
) -> RawText | None:
    """`config` is that of the name's set. Return None if its format cannot express the reply."""
    family, call_format = config.family or families.fallback, next(iter(config.calls), None)
    if (text := write(family, call_format, reply)) is None:
        return None
    reply = as_written_by(family, reply)
    text += missing_stop_token(family, text, has_calls=bool(reply.calls))
    prompt = prompt_for(family, call_format, reply)
    request = Request(request_for(family, call_format, reply))
    loaded = tokenize_reply(name, prompt, text, request, family, _REASON, tokenizer, families)
    return replace(loaded, intended=reply)


def _intended_reply(
    full_name: str, family: Family, call_format: CallFormat | None
) -> IntendedReply | None:
    name = full_name.partition("/")[2]
    if _RANDOM_NAME.fullmatch(name):
        return random_reply(family, call_format, name)
    if SLIP_NAME.fullmatch(name):
        return slipped_replies(family, call_format).get(name)
    if not name.startswith("{"):
        return catalogue(family, call_format).get(name)
    try:
        return msgspec.json.decode(name, type=IntendedReply)
    except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
        raise StreamcheckError(
            f"{shorten(full_name)} is not a reply: {error}. Write it like this: "
            + name_of_reply(set_of(full_name), IntendedReply(content="Ok."))
        ) from error
