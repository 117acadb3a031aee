"""Formats unlike any built-in family: each is learned, and must then give no false alarm."""

import json
import re

import pytest

import streamcheck
from streamcheck.families.files import write_family_file
from streamcheck.sources.scenarios import scenarios_of
from streamcheck_parsers.parser_config import ParserConfig
from tests.learning.test_invented_formats import read
from tests.learning.test_learn import each_call, learned_from, reasons
from tests.streams import FAMILIES

SHORTHAND = {
    "NAME": "{{ c.function.name }}",
    "JSON": "{{ c.function.arguments | tojson }}",
    "EACH": "{% for k, v in c.function.arguments.items() %}",
    "DONE": "{% endfor %}",
    "KEY": "{{ k }}",
    "TEXT": "{{ v if v is string else v | tojson }}",
    "ESCAPED": "{{ (v if v is string else v | tojson) | e }}",
    "LITERAL": "{{ v | tojson }}",
    "\n": "{{ '\\n' }}",
}


def reply(call, reasoning=("<mull>", "</mull>"), answer_start=""):
    template = (
        f"{{% if m.thinking %}}{reasoning[0]}{{{{ m.thinking }}}}{reasoning[1]}{{% endif %}}"
        f"{{% if m.content %}}{answer_start}{{{{ m.content }}}}{{% endif %}}{each_call(call)}"
    )
    return re.sub("|".join(SHORTHAND), lambda found: SHORTHAND[found[0]], template)


FORMATS = {
    "the answer's marker ends the reasoning": reply(
        "<|ask|>NAME<|with|>JSON", ("<|mull|>", ""), "<|say|>"
    ),
    "ReAct": reply("Action: NAME\nAction Input: JSON\n", ("Thought: ", "\n"), "Final Answer: "),
    "the name is the tag": reply("<NAME>\nEACH<KEY>TEXT</KEY>\nDONE</NAME>"),
    "the name is the tag, in a section": reply("<ask><NAME>EACH<KEY>TEXT</KEY>DONE</NAME></ask>"),
    "attributes": reply('<ask tool="NAME"EACH KEY=LITERALDONE/>'),
    "flags": reply("<ask>NAMEEACH --KEY LITERALDONE</ask>"),
    "a newline ends the key": reply("<ask>NAME\nEACH<arg>KEY\nTEXT</arg>DONE</ask>"),
    "arguments beside the name": reply('<ask>{"tool": "NAME"EACH, "KEY": LITERALDONE}</ask>'),
    "a Python dict": reply(
        "<ask>{{ {'name': c.function.name, 'arguments': c.function.arguments} }}</ask>"
    ),
    "escaped values": reply('<ask n="NAME">EACH<arg n="KEY">ESCAPED</arg>DONE</ask>'),
}


@pytest.mark.parametrize("name", FORMATS)
def test_it_reads_back_and_its_scenarios_have_no_fault(tmp_path, name):
    learned = learned_from(FORMATS[name])
    assert {name: reason for name, reason in reasons(learned).items() if reason} == {}
    (path := tmp_path / "pier.toml").write_text(write_family_file(learned.family))
    for title, meant in scenarios_of(ParserConfig.for_family(learned.family), FAMILIES).items():
        loaded = streamcheck.load(title, family=path)
        [replayed] = streamcheck.replay(loaded, "reference").replays
        assert [each.message for each in replayed.findings if each.severity != "note"] == [], title
        calls = [(call.name, json.loads(call.arguments)) for call in replayed.choices[0].tool_calls]
        assert calls == list(meant.calls), title


@pytest.mark.parametrize("name", ["the name is the tag", "the name is the tag, in a section"])
def test_html_is_no_call_where_a_tool_s_name_is_its_tag(name):
    family, html = learned_from(FORMATS[name]).family, "Use <ul><li>one</li></ul> here."
    assert read(family, "", [html]) == read(family, "", html) == ("", html, [])


def test_an_escaped_value_is_read_however_it_is_split():
    family = learned_from(FORMATS["escaped values"]).family
    text = '<ask n="get_tide"><arg n="port">&lt;a&gt; &amp;amp; R&D &#39;b&#x27; &</arg></ask>'
    expected = ("", "", [("get_tide", {"port": "<a> &amp; R&D 'b' &"})])
    assert read(family, "", [text]) == read(family, "", text) == expected


def test_a_scenario_s_check_skips_nothing():
    assert streamcheck.check("scenario:qwen3_xml/call").skipped == []
