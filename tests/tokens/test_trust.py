"""Which of a stream's tokens can be trusted, and which of them ends the reply."""

import pytest
from msgspec.structs import replace

import streamcheck
from streamcheck.model.tokens import TokenTable
from streamcheck.tokens.server_vocabulary import ServerVocabulary
from tests.streams import FAMILIES, WITH_TOOLS, end, found, row, stream


def behind_gateway(source):
    """Drop the chunks that have an empty delta, and the prompt's IDs and the usage with them."""
    kept = [
        row([source.token_table[i].data for i in each.token_ids or ()], finish=each.finish_reason)
        | {"delta": each.delta}
        for each in source.by_choice[0]
        if any(each.delta) or each.finish_reason
    ]
    for each in kept:
        reasoning, content, calls = each["delta"]
        each["tokens"] = [token.decode() if token.isascii() else token for token in each["tokens"]]
        each["delta"] = {"reasoning": reasoning, "content": content}
        each["delta"]["tool_calls"] = [
            {"index": c.index, "id": c.id, "function": {"name": c.name, "arguments": c.arguments}}
            for c in calls
        ]
    return stream(*kept, request=source.request.body, prompt=None)


@pytest.mark.parametrize("sample", ["answer", "calls", "unicode"])
def test_a_healthy_stream_stays_healthy_if_a_gateway_drops_its_empty_chunks(sample):
    source = streamcheck.load(sample)
    assert found(streamcheck.check(source)) == []
    report = streamcheck.check(behind_gateway(source))
    assert found(report) == []
    assert any("gateway" in skip.why for skip in report.skipped if skip.rule == "lost-text")


def test_a_usage_that_counts_the_dropped_ids_is_only_a_warning():
    usage = {"choices": [], "usage": {"completion_tokens": 3}}
    source = stream(row("a", c="a"), end(), prompt=None, tail=[usage])
    assert found(streamcheck.check(source)) == [("token-count", "warning", 4)]


def test_lost_text_is_still_found_behind_a_gateway():
    rows = [row("One", c="One"), row(" two¦ three", c=" three"), end()]
    assert found(streamcheck.check(stream(*rows, prompt=None))) == [("lost-text", "error", 3)]


@pytest.mark.parametrize(
    ("last", "findings"),
    [
        ({"finish": "stop", "stop_reason": None}, []),
        ({"finish": "length"}, [("lost-text", "error", 3)]),
    ],
)
def test_vllms_last_token_is_the_end_token_whatever_it_looks_like(last, findings):
    source = stream(row("Hi", c="Hi"), row(["<SPECIAL_12>"], **last))
    assert found(streamcheck.check(source)) == findings


def test_detokenize_may_return_sentencepiece_pieces():
    pieces = ["▁", "Qz7Xk", "▁High", "▁tide", "<0x0A>"]
    vocabulary = ServerVocabulary(
        lambda text: [0, 1], lambda ids: "".join(pieces[i] for i in ids), FAMILIES
    )
    assert [token.text for token in vocabulary.look_up([2, 3, 4])] == [" High", " tide", "\n"]


def test_a_released_recording_with_such_pieces_is_decoded():
    source = stream(row("▁High", c=" High"), row("▁tide", c=" tide"), end())
    source = replace(
        source, token_table=TokenTable(ServerVocabulary.source, source.token_table.by_id)
    )
    report = streamcheck.check(source)
    assert found(report) == []
    assert "lost-text" not in {skip.rule for skip in report.skipped}


def test_tokens_are_trusted_when_tagged_arguments_arrive_as_json():
    rows = [row("<tool_call>"), row("\n<function=get_tide>\n", name="get_tide")]
    for number, key in enumerate(["port", "region", "season", "harbour", "country"]):
        member = ("{" if not number else ", ") + f'"{key}": "Brest"'
        rows.append(row(f"<parameter={key}>\nBrest\n</parameter>\n", args=member))
    rows += [row("</function>\n", args="}"), row("</tool_call>"), end("tool_calls")]
    report = streamcheck.check(stream(*rows, request=WITH_TOOLS))
    assert found(report, "error") == []
    assert "lost-text" not in {skip.rule for skip in report.skipped}
