"""Replies written in a family's format, so that a parser can be tested with no model."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from streamcheck.errors import StreamcheckError
from streamcheck.model.inputs import RawText
from streamcheck.model.request import Request
from streamcheck.sources.raw import tokenize_reply
from streamcheck.tokens.rewrite import missing_stop_token
from streamcheck_parsers.family import Family
from streamcheck_parsers.family_table import FamilyTable
from streamcheck_parsers.formats import CallFormat, Tagged
from streamcheck_parsers.names import suggest
from streamcheck_parsers.parser_config import ParserConfig
from streamcheck_parsers.writing import Call, write_calls, write_prompt, write_reply

SCENARIO_PREFIX = "scenario:"

_QUESTION = "When is high tide?"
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
    family = config.family or families.fallback
    return {
        f"{SCENARIO_PREFIX}{set_name}/{name}": scenario
        for set_name, call_format in _sets(family, config.calls or family.calls[:1]).items()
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


def load_scenario(name: str, tokenizer: str | None, families: FamilyTable) -> RawText:
    configs = scenario_configs(families)
    config = configs.get(name.removeprefix(SCENARIO_PREFIX).partition("/")[0])
    known = scenarios_of(config, families) if config else {}
    if name not in known:
        others = known or [f"{SCENARIO_PREFIX}{each}/call" for each in configs]
        raise StreamcheckError(f"there is no {name}: {suggest(name, others)}")
    family, text, reasoning, _, calls = known[name]
    thinks = reasoning is not None
    body: dict[str, object] = {"messages": [{"role": "user", "content": _QUESTION}]}
    if calls:
        body["tools"] = TOOLS
    if family.thinking_on_suffix is not None:
        switch = family.thinking_on_kwargs if thinks else family.thinking_off_kwargs
        body["chat_template_kwargs"] = {"enable_thinking": thinks, **switch}
    prompt = write_prompt(family, _QUESTION, thinks=thinks)
    text += missing_stop_token(family, text, has_calls=bool(calls))
    reason = "the scenario's name"
    return tokenize_reply(name, prompt, text, Request(body), family, reason, tokenizer, families)
