import json
import tomllib

import pytest

import streamcheck
from streamcheck.errors import StreamcheckError
from streamcheck.families import catalogue
from streamcheck.families.definition import to_definition
from streamcheck.families.files import read_family_file, write_family_file
from streamcheck.families.storing import from_stored, to_stored
from tests.streams import FAMILIES

EACH_FAMILY = pytest.mark.parametrize("family", FAMILIES.members, ids=lambda family: family.name)
SHORT = """\
stop_tokens = "<|over|>"

[reasoning]
template = "<|mull|>{text}<|/mull|>"

[[calls]]
section = "<|ask|>{calls}<|/ask|>"
call = "{name}<|with|>{arguments}"
syntax = "json"
"""
REPLY = '<|mull|>Hm.<|/mull|>Ok.<|ask|>f<|with|>{"a": 1}<|/ask|><|over|>'


@EACH_FAMILY
def test_a_built_in_file_passes_the_checks_that_a_user_s_file_must(family):
    text = (catalogue.FOLDER / f"{family.name}.toml").read_text(encoding="utf-8")
    assert to_definition(read_family_file(text, "", family.name)) == to_definition(family)


@EACH_FAMILY
def test_a_family_is_written_and_read_back(family):
    text = write_family_file(family, "A comment\nwith \x1b and two lines")
    assert to_definition(read_family_file(text, "", "other")) == to_definition(family)
    assert from_stored(json.loads(json.dumps(to_stored(family)))) is family


@pytest.mark.parametrize(
    "data",
    [SHORT.encode(), SHORT.replace("\n", "\r\n").encode("utf-16"), SHORT.encode("utf-8-sig")],
)
@pytest.mark.parametrize("name", ["pier.toml", "pier.txt", "PIER.TOML"])
def test_a_short_file_is_enough_however_it_was_saved(tmp_path, name, data):
    (tmp_path / name).write_bytes(data)
    reply = streamcheck.parse(REPLY, family=tmp_path / name)
    assert (reply.reasoning, reply.content, reply.tool_calls[0].name) == ("Hm.", "Ok.", "f")
    assert streamcheck.load("scenario:pier/call", family=tmp_path / name).family.name == "pier"


def test_a_file_may_change_one_thing_of_a_built_in_family():
    text = 'based_on = "qwen3"\n[prompt]\nthinking_on = "<think>\\n"'
    family = read_family_file(text, "", "mine")
    assert (family.name, family.thinking_on_suffix) == ("mine", "<think>\n")
    assert family.thinking_off_suffix == FAMILIES.named("qwen3").thinking_off_suffix
    assert [each.scenario_set for each in family.calls] == ["mine", None]


@pytest.mark.parametrize(
    ("old", "new", "line", "reason"),
    [
        ("stop_tokens", "stop_token", 1, "did you mean stop_tokens?"),
        ('"<|over|>"', "7", 1, "must be a string or a list of strings"),
        ('"<|over|>"', '[""]', 1, "empty string"),
        ('"<|over|>"', "<|over|>", 1, "not valid TOML"),
        ('stop_tokens = "<|over|>"', 'based_on = "qwen"', 1, "did you mean qwen3?"),
        ('stop_tokens = "<|over|>"', 'name = "a; rm"', 1, "letters, digits"),
        ("[reasoning]", "[reasonning]", 3, "did you mean reasoning?"),
        ("{text}", "{txt}", 4, "did you mean text?"),
        ("<|mull|>{text}", "{text}", 4, "markup on both sides"),
        ("{calls}<", "<", 7, "must have {calls} exactly once"),
        ("{name}<|with|>", "<|with|>", 8, "needs {name}"),
        ("{name}<|with|>", "{ {name}<|with|>", 8, "{{ or }}"),
        ("{name}<|with|>", "{word}{word}{name}", 8, "too many fields"),
        ('"json"', '"jsn"', 9, "did you mean json?"),
        ('syntax = "json"', "", 6, "needs a line such as syntax"),
        ('"json"', '"tagged"', 6, "needs a line such as argument"),
        ('"json"', '"json"\nquote = "<q>"', 10, 'only with syntax = "pythonic"'),
        ('"json"', '"json"\nframes = ["<a>"]', 10, "move it above the first table"),
        ('"json"', '"json"\nin_brackets = true', 10, "needs share_section"),
        ('"json"', '"json"\n[[calls]]\nsyntax = "json-with-name"', 10, "nothing marks the start"),
        ('"json"', '"json"\n[[calls]]\nsyntax = 1', 11, "syntax must be a string"),
    ],
)
def test_a_mistake_gets_its_line_and_its_reason(old, new, line, reason):
    with pytest.raises(StreamcheckError) as raised:
        read_family_file(SHORT.replace(old, new), "pier.toml", "pier")
    assert str(raised.value).startswith(f"pier.toml, line {line}: ")
    assert reason in str(raised.value)


def test_a_recording_s_family_is_only_data():
    stored = {"name": "pier", **tomllib.loads(SHORT), "stripped_markup_patterns": ["(a+)+$"]}
    assert from_stored(stored).stripped_markup_patterns == ()
    assert from_stored({**stored, "a_later_key": 1}) is None
    assert from_stored({"based_on": ["qwen3"]}) is None


def test_the_cache_of_parsed_files_follows_an_edit(tmp_path, monkeypatch):
    monkeypatch.setattr(catalogue, "FOLDER", tmp_path)
    monkeypatch.setattr(catalogue, "_CACHE", tmp_path / "cache")
    for title in ("One", "One", "Three"):
        (tmp_path / "pier.toml").write_text(f'title = "{title}"')
        assert catalogue._parsed_files() == catalogue._parsed_files() == {"pier": {"title": title}}
    (tmp_path / "cache").write_bytes(b"damaged")
    assert catalogue._parsed_files() == {"pier": {"title": "Three"}}
