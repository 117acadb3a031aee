"""`diff OLD NEW`, and `capture --request FOLDER`, which makes the NEW of another server."""

import json

import pytest

import streamcheck
from streamcheck.commands.diff_recordings import compare_all
from streamcheck.sources.loading import Loader
from streamcheck.sources.samples import read_sample
from tests.streams import FAMILIES
from tests.traffic.recording import assistant, call, record, record_error, user, wire, write

ASK, ID = [user("Can I sail?")], "chatcmpl-4f2a9c01d7"
TIDE = call(port="Vigo", days=3)
THOUGHT, TEXT = "The tide table will know.", "Checking the table now."
REPLY = assistant(TEXT, TIDE, reasoning=THOUGHT)
MERGED = assistant(f"<think>{THOUGHT}</think>{TEXT}", TIDE)


def compared(old, new):
    reports, failure_count = compare_all(str(old), str(new), Loader(FAMILIES), ())
    assert failure_count == 0
    return reports


def pair(folder, reply, old=None, new=None):
    before = record(folder / "old.jsonl", ASK, REPLY, **(old or {}))
    [report] = compared(before, record(folder / "new.jsonl", ASK, reply, size=2, **(new or {})))
    return report


def changes(report):
    return [(each.change, each.rule, each.layer) for each in report.changes]


def test_chunks_and_the_writing_of_json_are_no_change(tmp_path):
    compact = TIDE | {"function": {"name": "get_tide", "arguments": '{"days":3,"port":"Vigo"}'}}
    reply = assistant(f"\n\n{TEXT}", compact, reasoning=THOUGHT)
    report = pair(tmp_path, reply, {"id": ID}, {"id": ID, "model": "alias"})
    assert (report.changes, report.wording, report.same_response) == ([], [], True)
    assert report.request_changes == ['model was "m", and is now "alias"']


ACROSS_A_GATEWAY = {
    "the reasoning was moved into the content, with <think> and </think>": MERGED,
    'the reasoning is now missing: "The tide': assistant(TEXT, TIDE),
    'the content lost " now." after': assistant(TEXT[:-5], TIDE, reasoning=THOUGHT),
    "the call to get_tide is missing": assistant(TEXT, reasoning=THOUGHT),
    '"days" was 3 and is now 4': assistant(TEXT, call(port="Vigo", days=4), reasoning=THOUGHT),
}


@pytest.mark.parametrize("words", ACROSS_A_GATEWAY)
def test_every_difference_in_one_response_is_the_gateways(words, tmp_path):
    report = pair(tmp_path, ACROSS_A_GATEWAY[words], {"id": ID}, {"id": ID})
    assert words in report.changes[0].message
    assert (report.needs_review, {each.layer for each in report.changes}) == (True, {"gateway"})


@pytest.mark.parametrize(
    "reply",
    [
        assistant("Let me look.", TIDE, reasoning="Tides are in the table."),
        assistant(f"{TEXT} One moment.", TIDE, reasoning=THOUGHT),
        assistant(TEXT, call(port="Porto", days=3), reasoning=THOUGHT),
        assistant("I cannot say.", reasoning="No tool fits."),
    ],
)
def test_other_words_are_no_change(reply, tmp_path):
    report = pair(tmp_path, reply)
    assert (report.changes, report.generation, bool(report.wording)) == ([], "unknown", True)


@pytest.mark.parametrize(
    ("reply", "rule"),
    [
        (MERGED, "not-separated"),
        (assistant(TEXT, TIDE, reasoning=THOUGHT[:-3]), "lost-text"),
        (assistant(TEXT, call(port="Vigo", days="3"), reasoning=THOUGHT), "wrong-arguments"),
        (assistant(TEXT, reasoning=THOUGHT), "lost-call"),
    ],
)
def test_without_tokens_what_no_rewording_explains_is_a_change(reply, rule, tmp_path):
    report = pair(tmp_path, reply)
    assert (report.changes[0].rule, report.needs_review, report.wording) == (rule, True, [])


def test_the_token_ids_tell_the_model_from_the_parser(tmp_path):
    reply = assistant("Checking now.", TIDE, reasoning=THOUGHT)
    same = pair(tmp_path, reply, {"ids": [5, 6, 7]}, {"ids": [5, 6, 7]})
    assert changes(same) == [("changed", "lost-text", "parser")]
    other = pair(tmp_path, reply, {"ids": [5, 6, 7]}, {"ids": [5, 8, 7]})
    assert (other.changes, other.generation) == ([], "different")


def test_a_parsers_fault_is_new_one_way_and_fixed_the_other():
    [broken], [mended] = compared("answer", "stop-leak"), compared("stop-leak", "answer")
    assert changes(broken) == [("new", "marker-leak", "parser"), ("new", "lost-text", "parser")]
    assert [each.change for each in mended.changes] == ["fixed", "fixed"]
    assert (broken.generation, broken.needs_review, mended.needs_review) == ("same", True, False)


def test_a_refusal_is_a_change(tmp_path):
    old = record(tmp_path / "old.jsonl", ASK, REPLY)
    [report] = compared(old, record_error(tmp_path / "new.jsonl", ASK, "no tools here"))
    assert (changes(report)[0][:2], "no tools here" in report.changes[0].message) == (
        ("new", "aborted"),
        True,
    )


def test_streams_are_paired_by_id_and_then_by_request(cli, tmp_path):
    system = [{"role": "system", "content": "Be brief."}]
    sides = {
        "old": {"a": (ASK, ID), "b": (ASK, None), "c": ([user("C")], "7"), "d": ([user("D")], "8")},
        "new": {
            "1": (ASK, None),
            "2": (ASK, ID),
            "3": ([*system, user("C")], "8"),
            "4": ([user("D")], "7"),
            "5": ([user("E")], None),
        },
    }
    for side, streams in sides.items():
        for name, (messages, id) in streams.items():
            record(tmp_path / side / f"{name}.jsonl", messages, REPLY, id=id)
    done = cli("diff", "old", "new", "--format", "json")
    reports = list(map(json.loads, done.stdout.splitlines()))
    assert [(each["old"] or "....-")[4] + each["new"][4] for each in reports] == [
        *("b1", "a2", "c3", "d4", "-5")
    ]
    assert (done.returncode, [each["changes"] for each in reports]) == (0, [[]] * 5)
    record(tmp_path / "new/2.jsonl", ASK, MERGED, id=ID)
    done = cli("diff", "old", "new")
    assert done.returncode == 1
    for words in (
        "not-separated in 1 pair; layer: a gateway",
        "merge_reasoning_content_in_choices",
        "4 pairs (1 by response ID): 1 changed, 3 the same",
        "1 system message was added (1 pair)",
        "1 stream only in NEW: new/5.jsonl",
    ):
        assert words in done.stdout


def test_an_option_for_parsers_is_refused(refused):
    assert "--budget is for two parsers" in refused("diff", "answer", "calls", "--budget", "1")


def test_a_folder_is_sent_again_under_the_same_names(cli, server, tmp_path):
    names = ["a.jsonl", "night/b.jsonl"]
    for name in names:
        record(tmp_path / "old" / name, [user(name)], REPLY, request={"seed": 1})
    (tmp_path / "old/c.sse").write_text('data: {"choices": [{"delta": {"content": "Hi"}}]}\n\n')
    done = cli("capture", "--request", "old", "--url", server.url, "-o", "new", "--seed", "2")
    assert (done.returncode, "save its request as old/c.request.json" in done.stderr) == (2, True)
    assert done.stderr.count("since the server has no m") == 1
    assert done.stdout.endswith("streamcheck diff old new\n")
    reports = compared(tmp_path / "old", tmp_path / "new")
    for name, report in zip(names, reports, strict=False):
        assert (report.old, report.new) == (
            str(tmp_path / "old" / name),
            str(tmp_path / "new" / name),
        )
        assert "seed was 1, and is now 2" in report.request_changes
    assert len(reports) == 3


def test_the_recorded_folder_is_never_overwritten(refused, server, tmp_path):
    record(tmp_path / "old/a.jsonl", ASK, REPLY)
    line = refused("capture", "--request", "old", "--url", server.url, "-o", "old", "--force")
    assert "give -o a folder outside it" in line


def test_a_gateway_that_drops_empty_chunks_and_edits_a_schema_changes_no_reply(tmp_path):
    _, request, *rest = map(json.loads, read_sample("calls").splitlines())
    del request["body"]["tools"][0]["function"]["parameters"]["required"]
    body = "".join(each["text"] for each in rest if each["type"] == "wire")
    chunks = [json.loads(line[6:]) for line in body.splitlines() if line.startswith("data: {")]
    for chunk in chunks:
        chunk.pop("prompt_token_ids", None)
    kept = [
        chunk
        for chunk in chunks
        if all(any(c["delta"].values()) or c["finish_reason"] for c in chunk["choices"])
    ]
    front = write(tmp_path / "front.jsonl", request["body"], wire(*kept, "[DONE]"))
    assert "token-count" in [finding.rule for finding in streamcheck.check(front).findings]
    [report] = compared("calls", front)
    assert (report.same_response, report.changes) == (True, [])
    assert report.metadata_changes == ["some of the token IDs are now missing"]
    assert report.request_changes == ["the schema of the tool get_tide differs at required"]


def test_a_request_that_the_other_server_refuses_is_recorded_for_diff(cli, server, tmp_path):
    record(tmp_path / "old/a.jsonl", ASK, REPLY)
    server.refused_fields = ("tools",)
    done = cli("capture", "--request", "old", "--url", server.url, "-o", "new")
    assert (done.returncode, "refused: Unexpected fields" in done.stdout) == (0, True)
    [report] = compared(tmp_path / "old", tmp_path / "new")
    assert changes(report) == [("new", "aborted", "server")]


def test_a_folder_is_not_sent_to_the_end_with_a_wrong_key(cli, server, tmp_path):
    for name in range(8):
        record(tmp_path / f"old/{name}.jsonl", ASK, REPLY)
    server.routes["/v1/chat/completions"] = (401, {"error": {"message": "Wrong key"}})
    done = cli("capture", "--request", "old", "--url", server.url, "-o", "new")
    assert (done.returncode, len(server.chat_bodies())) == (2, 5)
    assert "not sending the other 3" in done.stderr
    assert not list((tmp_path / "new").iterdir())
