"""The generated replies themselves, and the reference parser on them."""

import json
from itertools import islice
from typing import get_args

import pytest
from msgspec.structs import replace

import streamcheck
from streamcheck.errors import StreamcheckError
from streamcheck.model.intended import Defect, IntendedCall, IntendedReply, RequestKind, Style
from streamcheck.sources.generated.catalogue import catalogue
from streamcheck.sources.generated.requests import prompt_for, request_for
from streamcheck.sources.generated.simplifying import simpler_replies
from streamcheck.sources.generated.writing import as_written_by, write
from streamcheck.sources.scenarios import (
    further_random_names,
    generated_replies,
    is_generated,
    name_of_reply,
    scenario_configs,
    scenarios_of,
)
from streamcheck_parsers.boundary import ParserContext, Step
from streamcheck_parsers.in_process import InProcessParser
from streamcheck_parsers.reference.parser import ReferenceDriver
from tests.streams import FAMILIES

CONFIGS = scenario_configs(FAMILIES)


def message_of(reply):
    """What the client should get. JSON text tells 1 from 1.0 and from true."""
    calls = reply.calls[: 1 if reply.request == "single-call" else None]
    return (
        "" if reply.request == "hidden-reasoning" else reply.reasoning or "",
        "\n".join(filter(None, [reply.content, reply.after])),
        [(call.name, json.dumps(call.arguments)) for call in calls],
    )


@pytest.mark.parametrize("set_name", CONFIGS)
def test_the_reference_parser_gives_the_intended_message(set_name):
    config = CONFIGS[set_name]
    family, call_format = config.family, next(iter(config.calls), None)
    parser, replies = InProcessParser(ReferenceDriver(config)), generated_replies(config, FAMILIES)
    assert len(replies) > (90 if call_format else 20)
    for name, written in replies.items():
        reply = as_written_by(family, written)
        request = request_for(family, call_format, reply)
        context = ParserContext(request, prompt_for(family, call_format, reply))
        text = write(family, call_format, reply).removesuffix(family.stop_tokens[-1])
        [run] = parser.run(context, [[Step((), text, "stop")]])
        assert (name, run.crash) == (name, None)
        if not reply.defect:
            [(reasoning, content, calls)] = run.deltas
            calls = [(call.name, json.dumps(json.loads(call.arguments))) for call in calls]
            assert (name, reasoning, content.strip(), calls) == (name, *message_of(reply))


def test_every_kind_of_reply_is_written_in_some_format():
    sets = ("qwen3", "qwen3_xml", "llama4_pythonic", "deepseek_v31")
    found = {
        name.partition("/")[2]: reply
        for each in sets
        for name, reply in generated_replies(CONFIGS[each], FAMILIES).items()
    }
    qwen3 = CONFIGS["qwen3"]
    assert set(catalogue(qwen3.family, qwen3.calls[0])) <= set(found)
    for field, kinds in (("style", Style), ("request", RequestKind), ("defect", Defect)):
        assert {getattr(reply, field) for reply in found.values()} == {None, *get_args(kinds)}


def test_a_name_is_that_of_a_fixed_scenario_or_of_a_generated_reply():
    assert not any(is_generated(n) for c in CONFIGS.values() for n in scenarios_of(c, FAMILIES))
    assert all(map(is_generated, generated_replies(CONFIGS["qwen3"], FAMILIES)))
    assert not is_generated("recordings/one.jsonl")


def test_the_seed_decides_the_random_replies_and_their_names_open_them():
    config = CONFIGS["qwen3"]
    first, again, other = (generated_replies(config, FAMILIES, seed) for seed in (0, 0, -3))
    assert first == again
    assert first["scenario:qwen3/random-0-1"] != other["scenario:qwen3/random--3-1"]
    for name, reply in other.items():
        if "/random-" in name:
            assert streamcheck.load(name).intended == reply
    further = list(islice(further_random_names(config, FAMILIES, 0), 3))
    assert len({*further, *first}) == len(first) + 3
    assert all(streamcheck.load(name).intended for name in further)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("llama4_pythonic/number-negative", "[get_tide(port=-5)]"),
        ("llama4_pythonic/single-quotes", "[get_tide(port='Brest', days=[1, 2])]"),
        ("qwen3/marker-most-at-end", "Ok <tool_call"),
        ("qwen3/tool-choice-named-arguments", '{"port": "Brest"}'),
        ("qwen3/no-newlines-around-reasoning", "<think>Hm.</think>Ok."),
        (
            "minimax_m2/malformed-unclosed-argument",
            'Hm.\n</think>\n\n<minimax:tool_call>\n<invoke name="get_tide">\n'
            '<parameter name="port">Brest</parameter>\n<parameter name="unit">metres</invoke>\n'
            "</minimax:tool_call>",
        ),
        ('xlam/{"calls":[{"name":"f"}]}', '[{"name": "f", "arguments": {}}]'),
    ],
)
def test_what_the_model_writes(name, text):
    assert streamcheck.load(f"scenario:{name}").reply_text == text


def test_a_newline_that_ends_a_word_of_the_markup_is_never_left_out():
    replies = generated_replies(CONFIGS["gemma4"], FAMILIES)
    assert "scenario:gemma4/no-newlines-around-reasoning" not in replies


def test_a_prompt_after_a_tool_result_has_the_earlier_turn():
    loaded = streamcheck.load("scenario:qwen3/after-tool-result")
    assert [m["role"] for m in loaded.request.body["messages"]] == ["user", "assistant", "tool"]
    prompt = loaded.generation.prompt.text
    assert prompt.index("</think>") < prompt.index("</tool_call>") < prompt.index("12:04")
    assert prompt.endswith("<|im_start|>assistant\n")


def test_a_name_holds_a_whole_reply_in_ascii():
    reply = IntendedReply("é\n", calls=(IntendedCall("f", {"a": [2**70, "🦀/*"]}),))
    name = name_of_reply("qwen3", reply)
    assert name.isascii()
    assert streamcheck.load(name).intended == reply


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ('qwen3/{"content":', "is not a reply"),
        ('qwen3/{"contents":"a"}', "unknown field `contents`"),
        ('qwen3/{"content":"a","style":"bold"}', "Invalid enum value 'bold'"),
        ("qwen3/{}", "cannot express this reply"),
        ('xlam/{"reasoning":"a","content":"b"}', "cannot express this reply"),
        ("qwen3/number-negativ", "scenario:qwen3/number-negative"),
    ],
)
def test_a_wrong_name_is_refused(name, said):
    with pytest.raises(StreamcheckError, match=said):
        streamcheck.load(f"scenario:{name}")


def test_a_reply_that_is_made_simpler_again_and_again_ends_up_plain():
    for reply in generated_replies(CONFIGS["qwen3"], FAMILIES).values():
        # The last proposal is the most timid, so this is the longest way there.
        reply, steps = replace(reply, defect=None), 0
        while proposals := list(simpler_replies(reply)):
            reply, steps = proposals[-1], steps + 1
            assert steps < 1000
        assert len(name_of_reply("qwen3", reply)) < 90


def test_a_string_is_written_in_cdata_if_the_format_has_that_and_it_needs_it():
    def written(value):
        reply = json.dumps({"calls": [{"name": "f", "arguments": {"a": value}}]})
        return streamcheck.load(f"scenario:minicpm5/{reply}").generation.text

    assert "><![CDATA[a &amp; b]]></param>" in written("a &amp; b")
    assert ">a and b</param>" in written("a and b")
