"""`learn` as a user runs it: its sources, its sandbox, and what it says of an awkward template."""

import json
import time
from pathlib import Path

import gguf
import pytest

from streamcheck.errors import StreamcheckError
from streamcheck.learning.fitting import fitting_family
from streamcheck.learning.learn import learn
from streamcheck.learning.sandbox import sandboxed
from streamcheck.learning.template import ChatTemplate, Conversation
from streamcheck.sources.chat_templates import open_template, read_text
from tests.learning.invented import renderer
from tests.streams import FAMILIES

EXAMPLE = Path(__file__).parents[2] / "examples/new_model.jinja"
TEMPLATE = EXAMPLE.read_text()
SPECIAL = {"<|role|>": True, "<|over|>": True, "<|ask|>": True, "<|/ask|>": True}
ADDED = SPECIAL | {"<|mull|>": False, "<|/mull|>": False}
TOKENS = [{"content": text, "special": special} for text, special in ADDED.items()]
CONFIG = {"eos_token": {"content": "<|over|>"}, "added_tokens_decoder": dict(enumerate(TOKENS))}


def learned_from(reply, prompt_end=""):
    """Learn a template that writes `reply` for the assistant's message `m`."""
    template = (
        "{% for m in messages %}<|role|>{{ m.role }}:{% if m.role == 'assistant' %}"
        + reply
        + "{% else %}{{ m.content }}{% endif %}<|over|>{% endfor %}"
        + f"{{% if add_generation_prompt %}}<|role|>assistant:{prompt_end}{{% endif %}}"
    )
    return learn(ChatTemplate(template), "pier", renderer(template))


def each_call(markup):
    return "{% for c in m.tool_calls or [] %}" + markup + "{% endfor %}"


def reasons(learned):
    return {proof.name: proof.reason for proof in learned.proofs}


def write_gguf(path, template):
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_token_list(["a", *ADDED])
    writer.add_token_types([1, *(3 if special else 4 for special in ADDED.values())])
    writer.add_token_scores([0.0] * (len(ADDED) + 1))
    writer.add_eos_token_id(2)
    writer.add_chat_template(template)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()


def test_it_shows_the_format_and_writes_a_file_that_works(cli, refused):
    done = cli("learn", EXAMPLE, "-o", "pier.toml", COLUMNS="200")
    assert done.returncode == 0
    for shown in ("everything reads back", "<|mull|>{text}<|/mull|>", "<|arg|>port<|is|>Brest"):
        assert shown in done.stdout
    assert '{"enable_thinking": false}, the prompt ends with <|mull|><|/mull|>' in done.stdout
    assert cli("sweep", "scenario:pier/call", "--family", "pier.toml", "-p", "pier").returncode == 0
    assert "--force" in refused("learn", EXAMPLE, "-o", "pier.toml")
    assert "family file already" in refused("learn", "pier.toml")


@pytest.mark.parametrize(
    "source", ["config", "named", "folder", "beside", "in folder", "gguf", "gguf folder"]
)
def test_every_source_gives_the_template_and_the_special_tokens(tmp_path, source):
    config, jinja = tmp_path / "tokenizer_config.json", tmp_path / "chat_template.jinja"
    named = [{"name": "default", "template": "Hi"}, {"name": "tool_use", "template": TEMPLATE}]
    if source.startswith("gguf"):
        write_gguf(path := tmp_path / "model.gguf", TEMPLATE)
    elif source in ("config", "named"):
        template = TEMPLATE if source == "config" else named
        (path := config).write_text(json.dumps(CONFIG | {"chat_template": template}))
    else:
        jinja.write_text(TEMPLATE)
        config.write_text('{"eos_token": "<|over|>", "model_max_length": Infinity}')
        (tmp_path / "tokenizer.json").write_text(json.dumps({"added_tokens": TOKENS}))
        path = config if source == "beside" else jinja
    name = str(tmp_path if source in ("folder", "gguf folder") else path)
    assert open_template(name, read_text(name)) == (TEMPLATE, None, "<|over|>", ADDED)


def test_a_hub_name_is_read_from_the_hub_s_cache(cli, refused, tmp_path):
    model = tmp_path / "hub/models--acme--Pier-1B"
    (snapshot := model / "snapshots" / ("0" * 40)).mkdir(parents=True)
    (model / "refs").mkdir()
    (model / "refs/main").write_text(snapshot.name)
    (snapshot / "tokenizer_config.json").write_text(json.dumps(CONFIG))
    (snapshot / "chat_template.jinja").write_text(TEMPLATE)
    done = cli("learn", "acme/Pier-1B", "--format", "json", HF_HUB_CACHE=str(model.parent))
    family = json.loads(done.stdout)["family"]
    assert (family["name"], family["special_markers"]) == ("pier_1b", ["<|ask|>", "<|/ask|>"])
    assert family["markers"] == ["<|mull|>", "<|/mull|>"]
    assert "the Hub" in refused("learn", "acme/Other", HF_HUB_CACHE=str(model.parent))


@pytest.mark.parametrize(
    "data",
    [
        TEMPLATE.replace("\n", "\r\n").encode("utf-16"),
        TEMPLATE.encode("utf-8-sig"),
        f'  "chat_template": {json.dumps(TEMPLATE)},\n'.encode(),
    ],
)
def test_a_template_is_the_same_however_it_was_saved(cli, tmp_path, data):
    (tmp_path / "new_model.txt").write_bytes(data)
    saved, clean = (cli("learn", each, "--format", "json") for each in ("new_model.txt", EXAMPLE))
    assert json.loads(saved.stdout)["family"] == json.loads(clean.stdout)["family"]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b" \n", "it is empty"),
        (b"Hello", "not a chat template"),
        (b"caf\xe9", "not UTF-8"),
        (b"a\n{% for m in messages %}", "line 2 of the chat template"),
        (b"{{ raise_exception('Only audio') }}", "refuses a conversation: Only audio"),
        (b"{{ messages.__class__.__mro__ }}", "sandbox"),
        (b"{{ 'a' * (messages | length) * 10**7 }}", "MiB of text"),
        (b'{"bos_token": "<s>"}', "no chat template"),
        (b'{"chat_template": ', "not a tokenizer's JSON"),
        (b"GGUF\x03\x00\x00\x00", "truncated or damaged"),
    ],
)
def test_what_cannot_be_learned_gets_one_line(refused, tmp_path, data, cause):
    (tmp_path / "source").write_bytes(data)
    assert cause in refused("learn", "source")


def test_a_template_that_never_ends_is_stopped():
    endless = "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}"
    started = time.monotonic()
    with (
        pytest.raises(StreamcheckError, match=r"stopped after 0\.5 s"),
        sandboxed(ChatTemplate(endless), seconds=0.5) as render,
    ):
        render(Conversation([], None, False, {}))
    assert time.monotonic() - started < 60


def test_what_does_not_read_back_is_shown_and_is_not_used(cli, refused, tmp_path):
    (tmp_path / "lossy.jinja").write_text(TEMPLATE.replace("{{ key }}<|is|>", ""))
    done = cli("learn", "lossy.jinja", COLUMNS="300")
    assert done.returncode == 1
    assert "call: the calls came back as nothing, in place of get_tide" in done.stdout
    assert "not keys followed by values" in done.stdout
    assert "does not read back" in refused("check", "answer", "--family", "lossy.jinja")


def test_it_says_what_the_template_drops():
    first = "{% if m.tool_calls %}<f>{{ m.tool_calls[0].function | tojson }}</f>{% endif %}"
    learned = learned_from("{{ m.content }}" + first)
    assert (learned.failures, learned.family.calls[0].is_single) == ([], True)
    assert reasons(learned)["reasoning"] == "the template drops the reasoning"
    assert reasons(learned)["parallel-calls"] == "the template drops all but the first call"
    assert reasons(learned_from("{{ m.content }}"))["call"] == "the template drops the calls"


@pytest.mark.parametrize(
    ("reply", "prompt_end", "evidence"),
    [
        ("{{ m.content }}", "<mull>{% if not thinking %}</mull>{% endif %}", "thinking on and off"),
        ("{{ m.content }}", "{% if not thinking %}<mull>\n\n</mull>{% endif %}", "on and off"),
        ("{{ m.content.split('</mull>')[-1] }}", "<mull>", "removes from earlier replies"),
        ("{{ m.content }}", "<mull>", "which has only <mull>"),
    ],
)
def test_markers_of_dropped_reasoning_are_found_and_called_unproved(reply, prompt_end, evidence):
    learned = learned_from(reply, prompt_end)
    [reasoning] = learned.family.reasoning
    assert (reasoning.start_marker, reasoning.end_marker) == ("<mull>", "</mull>")
    assert "not proved" in learned.notes[0]
    assert evidence in learned.notes[0]


MESSAGE = "<|over|><|role|>assistant:"
AWKWARD_SHAPES = {
    "reasoning in a content part": "{% if m.content is string %}{{ m.content }}{% else %}"
    "{% for p in m.content %}{% if p.type == 'thinking' %}[MULL]{{ p.thinking }}[/MULL]"
    "{% else %}{{ p.text }}{% endif %}{% endfor %}{% endif %}"
    + each_call("[ASK]{{ c.function | tojson }}"),
    "a series of messages": "{% if m.thinking %}<|mull|>{{ m.thinking }}" + MESSAGE + "{% endif %}"
    "{% if m.content %}<|say|>{{ m.content }}{% if m.tool_calls %}"
    + MESSAGE
    + "{% endif %}{% endif %}"
    + each_call(
        " to={{ c.function.name }}<|with|>{{ c.function.arguments | tojson }}"
        "{% if not loop.last %}" + MESSAGE + "{% endif %}"
    ),
    "arguments as a string": "{{ m.content }}"
    + each_call("<ask>{{ c.function.name + ' ' + c.function.arguments }}</ask>"),
    "the name only in the ID": "{{ m.content }}"
    + each_call("<ask>{{ c.id }}<with>{{ c.function.arguments | tojson }}</ask>"),
    "no brackets without arguments": "{{ m.content }}"
    + each_call(
        "<ask>{{ c.function.name }}{% if c.function.arguments %}<with>"
        "{{ c.function.arguments | tojson }}</with>{% endif %}</ask>"
    ),
    "nothing ends a call": "{{ m.content }}"
    + each_call(
        "<ask>{{ c.function.name }}<go>{% for k, v in c.function.arguments.items() %}"
        "<arg>{{ k }}<is>{{ v if v is string else v | tojson }}{% endfor %}"
    ),
    "attributes": "{{ m.content }}"
    + each_call(
        '<ask tool="{{ c.function.name }}">{% for k, v in c.function.arguments.items() %}'
        " {{ k }}={{ v | tojson }}{% endfor %}</ask>"
    ),
    "lines": "{{ m.content }}"
    + each_call(
        "\n### Call: {{ c.function.name }}\n{% for k, v in c.function.arguments.items() %}"
        "- {{ k }}: {{ v | tojson }}\n{% endfor %}### End"
    ),
    "CDATA": "{{ m.content }}"
    + each_call(
        '<ask n="{{ c.function.name }}">{% for k, v in c.function.arguments.items() %}'
        '<arg n="{{ k }}">{% if v is string and "<" in v %}<![CDATA[{{ v }}]]>'
        "{% else %}{{ v }}{% endif %}</arg>{% endfor %}</ask>"
    ),
    "nested tags": "{% macro xml(v) %}{% if v is mapping %}{% for k, x in v.items() %}"
    "<{{ k }}>{{ xml(x) }}</{{ k }}>{% endfor %}{% elif v is iterable and v is not string %}"
    "{% for x in v %}<li>{{ xml(x) }}</li>{% endfor %}{% else %}{{ v }}{% endif %}{% endmacro %}"
    "{{ m.content }}"
    + each_call("[ASK]{{ c.function.name }}[WITH]{{ xml(c.function.arguments) }}[/ASK]"),
}


@pytest.mark.parametrize("shape", AWKWARD_SHAPES)
def test_awkward_shapes_read_back(shape):
    learned = learned_from(AWKWARD_SHAPES[shape])
    unproved = {name: reason for name, reason in reasons(learned).items() if reason}
    has_reasoning = "thinking" in AWKWARD_SHAPES[shape]
    assert unproved.keys() == (set() if has_reasoning else {"reasoning", "call-after-reasoning"})


def test_a_built_in_family_that_fits_is_named():
    hermes = learned_from(
        "{{ m.content }}" + each_call("<tool_call>{{ c.function | tojson }}</tool_call>")
    )
    assert fitting_family(hermes, FAMILIES).name == "qwen3"
    assert fitting_family(learn(ChatTemplate(TEMPLATE), "pier"), FAMILIES) is None
