"""What each engine makes of the same tokens. tests/engines holds these to the real servers."""

import pytest

import streamcheck
from streamcheck.analysis.session import Session
from streamcheck.model.request import Request
from streamcheck.model.schedule import Schedule
from streamcheck.steps.models import PLAIN, SGLANG, VLLM
from streamcheck.steps.simulate import simulate
from streamcheck.tokens.recover import recover_tokens
from streamcheck_parsers.boundary import MISTRAL_DETOKENIZER, Detokenizer, Token
from tests.streams import EOS, FAMILIES, found, read_saved, row, sse, stream

WORDS = "One¦ two¦ three¦ four¦ five¦ six"


def texts(model, tokens=WORDS, *, last=EOS, special=(), detokenizer=None, **schedule):
    source = stream(row(tokens), row([last], finish="stop"), special=special)
    [generation] = recover_tokens(source, FAMILIES).generations
    schedule = Schedule(**{"interval": 1, **schedule})
    steps = simulate(generation, schedule, Request({}), model, detokenizer or Detokenizer(True))
    return [step.text for step in steps.items]


def test_only_vllm_holds_characters_back():
    assert texts(VLLM, stop=("###",))[:2] == ["O", "ne t"]
    assert texts(SGLANG, stop=("###",)) == texts(PLAIN, stop=("###",)) == texts(VLLM)


def test_sglang_sends_no_step_while_the_text_could_start_a_stop_string():
    assert texts(SGLANG, stop=("o three!",)) == ["One", " two three four", " five", " six", ""]


def test_sglangs_interval_counts_from_the_step_that_was_delayed():
    assert texts(SGLANG, interval=2, stop=("hree!",)) == ["One", " two three four", " five six", ""]


def test_sglang_sends_the_whole_words_before_a_split_character():
    crab = "🦀".encode()
    tokens = ["One", " two", b" th" + crab[:2], crab[2:]]
    assert texts(SGLANG, tokens, interval=2) == ["One", " two ", "th🦀"]


def test_a_stop_token_that_closes_a_call_can_stay_in_the_text():
    keeps_it = Detokenizer(False, kept_stop_tokens=("<|call|>",))
    assert texts(SGLANG, "{}", last="<|call|>", detokenizer=keeps_it) == ["{}", "<|call|>"]
    assert texts(SGLANG, "{}", last="<|return|>", detokenizer=keeps_it) == ["{}", ""]


def test_mistrals_tokenizer_skips_only_the_special_tokens_that_are_no_markers():
    tokens = ["[TOOL_CALLS]", "f", "[INST]", "[ARGS]"]
    special = ("[TOOL_CALLS]", "[INST]", "[ARGS]")
    kept = texts(VLLM, tokens, special=special, detokenizer=MISTRAL_DETOKENIZER)
    assert kept == ["[TOOL_CALLS]", "f", "", "[ARGS]", ""]


def from_sglang(deltas):
    """A stream with these deltas, and all its token IDs in a last chunk."""
    tokens = ["<think>", "Hm", ",", " so", ".", "</think>", *WORDS.split("¦"), EOS]
    chunks = [{"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
    chunks.append({"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]})
    chunks.append({"choices": [], "sglext": {"output_ids": [list(range(len(tokens)))]}})
    built = read_saved(sse(*chunks, "[DONE]"), "test")
    built.token_table.add(
        Token(n, text.encode(), text.startswith("<"), text == EOS) for n, text in enumerate(tokens)
    )
    return built


@pytest.mark.parametrize(
    ("reasoning", "content", "sizes"),
    [
        ("Hm¦,¦ so¦.", WORDS, [1] * 13),
        ("Hm, so¦.", "One¦ two three four¦ five six", [1, 3, 3, 3, 3]),
    ],
)
def test_the_steps_of_sglang_are_inferred_also_where_they_gave_no_chunk(reasoning, content, sizes):
    deltas = [{"reasoning_content": text} for text in reasoning.split("¦")]
    source = from_sglang([*deltas, *({"content": text} for text in content.split("¦"))])
    assert found(streamcheck.check(source)) == []
    assert [len(step.token_ids) for step in Session().analyse(source).steps[0].items] == sizes


def test_the_table_shows_the_text_that_the_replayed_parser_got(cli, tmp_path):
    parser = "class P:\n    skip_special_tokens = {}\n    def step(self, text, ids, done): pass"
    for name, skips in (("keeps", False), ("skips", True)):
        (tmp_path / f"{name}.py").write_text(parser.format(skips))

    def first_row(*names):
        options = [word for name in names for word in ("-p", f"{name}.py:P")]
        shown = cli("replay", "scenario:gemma4/reasoning", *options, COLUMNS="200").stdout
        return next(line for line in shown.splitlines() if line.lstrip().startswith("1 "))

    counts = [first_row(*each).count("<|channel>") for each in (["skips"], ["skips", "keeps"])]
    assert counts == [1, 2]  # The column of tokens always has it.
