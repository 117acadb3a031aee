import json
import re

import pytest

from streamcheck.analysis.session import Session
from streamcheck.reporting.masked_recording import write_masked_recording
from streamcheck.sources.loading import Loader
from streamcheck.sources.samples import SAMPLES
from tests.streams import sse


@pytest.fixture
def masked(tmp_path):
    def both(source):
        path = tmp_path / "masked.jsonl"
        with Session() as session:
            load = Loader(session.families).load
            before = session.analyse(load(str(source)))
            write_masked_recording(before, path)
            return before, session.analyse(load(str(path))), path.read_text(encoding="utf-8")

    return both


def faults(analysis):
    return {(f.rule, f.severity) for f in analysis.result.findings if f.severity != "note"}


@pytest.mark.parametrize("sample", SAMPLES)
def test_it_has_the_same_faults_and_none_of_the_words(masked, sample):
    before, after, text = masked(sample)
    assert faults(after) == faults(before)
    assert after.result.unchecked_text_reasons == before.result.unchecked_text_reasons
    assert not re.search(r"three|five|Start|tide|Brest|Vigo|STOP|日|世|🦀|\b11117\b|127\.0", text)


def test_an_id_tells_no_more_than_its_masked_text(masked):
    _, after, _ = masked("answer")
    texts = [token.data for token in after.tokens.table.by_id.values()]
    assert len(texts) == len(set(texts))


def test_calls_keep_distinct_names_and_still_fit_their_schemas(masked, tmp_path):
    properties = {"city": {"enum": ["Brest"]}, "days": {"type": "integer", "description": "Vigo"}}
    schema = {"type": "object", "properties": properties, "required": ["city", "days"]}
    tools = [{"type": "function", "function": {"name": "tides", "parameters": schema}}]
    (tmp_path / "s.request.json").write_text(json.dumps({"tools": tools, "user": "Vigo"}))
    function = {"name": "tides", "arguments": '{"city": "Brest", "days": 47}'}
    call = {"index": 0, "id": "id-Vigo", "type": "function", "function": function}
    choice = {"delta": {"tool_calls": [call]}, "finish_reason": "tool_calls", "extra": "Vigo"}
    (tmp_path / "s").write_bytes(sse({"id": "Vigo", "choices": [choice]}))
    _, after, text = masked(tmp_path / "s")
    [sent] = after.result.outputs[0].calls
    assert list(json.loads(sent.arguments.text).values()) == ["xxxxx", 11]
    assert sent.name in after.request.tools
    assert not faults(after)
    assert not re.search("Brest|Vigo|tides|city", text)


def test_the_report_names_it_and_a_parser_replays_on_it(cli, tmp_path):
    done = cli("report", "stop-leak", "-o", "bug.md", "--redact", "--recording", "bug.jsonl")
    assert done.stdout.strip() == "Wrote bug.md and bug.jsonl."
    assert "\nstreamcheck replay bug.jsonl\n" in (tmp_path / "bug.md").read_text(encoding="utf-8")
    replayed = cli("replay", "bug.jsonl", "-p", "qwen3").stdout
    assert "part of </think> reached the answer" in replayed
    assert "qwen3: no faults found" in replayed


def test_a_fault_that_masking_loses_is_named(cli, tmp_path):
    events = (
        {"type": "message_start", "message": {}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "a"}},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}},
        {"type": "message_stop"},
    )
    (tmp_path / "s").write_text("".join(f"data: {json.dumps(each)}\n\n" for each in events))
    done = cli("report", "s", "-o", "bug.md", "--redact", "--recording", "bug.jsonl")
    assert "the recording lacks event-order" in " ".join(done.stdout.split())


def test_it_needs_redact_and_never_replaces_the_input(refused, tmp_path):
    (tmp_path / "s").write_bytes(sse({"choices": [{"delta": {"content": "a"}}]}))
    assert "add --redact" in refused("report", "s", "-o", "a.md", "--recording", "b")
    flags = "--redact", "--force", "--recording", "s"
    assert "another name" in refused("report", "s", "-o", "a.md", *flags)
