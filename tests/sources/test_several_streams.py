"""Retries, interleaved logs, cassettes, HAR files and compressed files."""

import base64
import gzip
import json
import re
from itertools import chain, zip_longest

import brotli
import pytest
import yaml
import zstandard

import streamcheck
from streamcheck import StreamcheckError
from tests.events import CHAT, MESSAGES, REPLY, RESPONSES, ROLE, STREAMS, chat, reply_of, usage
from tests.sources.pasting import as_sse, dumps, faults, whole
from tests.sources.test_pasted import FORMATS


def reply(reply_id, *words, finish="stop", **every_delta):
    events = [ROLE, *(chat(content=word, **every_delta) for word in words)]
    events += [chat(finish), usage(len(words))] if finish else []
    return [event | {"id": reply_id} for event in events]


def contents(reports):
    return [report.choices[0].content for report in reports]


def interleaved(*streams):
    return list(filter(None, chain.from_iterable(zip_longest(*streams))))


@pytest.mark.parametrize("form", ["events", "JSON lines", "dicts"])
@pytest.mark.parametrize("second", STREAMS)
@pytest.mark.parametrize("first", STREAMS)
def test_one_stream_after_another(paste, first, second, form):
    reports = paste(FORMATS[form]([*STREAMS[first], *STREAMS[second]]))
    assert [(r.stream, r.dialect, reply_of(r), faults(r)) for r in reports] == [
        (1, first, REPLY, []),
        (2, second, REPLY, []),
    ]


@pytest.mark.parametrize("every_delta", [{}, {"role": "assistant"}])
def test_a_retry_after_a_stream_with_no_finish(paste, every_delta):
    first = reply("x", "a", "b", finish=None, **every_delta)
    reports = paste(as_sse(first + reply("y", "a", "b", "c", **every_delta)))
    assert contents(reports) == ["ab", "abc"]
    assert list(map(faults, reports)) == [[("aborted", "warning")], []]


def with_other_ids(events):
    text = dumps(events).replace('"r1"', '"r2"').replace('"m1"', '"m2"')
    for name in ("reasoning", "message", "fc"):
        text = text.replace(f'id": "{name}"', f'id": "{name}2"')
    return json.loads(text)


@pytest.mark.parametrize("events", [MESSAGES, RESPONSES], ids=["messages", "responses"])
def test_a_retry_in_a_dialect_with_blocks(paste, events):
    _, retry = paste(as_sse(events[:5] + with_other_ids(events)))
    assert (reply_of(retry), faults(retry)) == (REPLY, [])


def test_interleaved_streams(paste):
    reports = paste(as_sse(interleaved(reply("x", "a", "b"), reply("y", "c"), reply("z", *"def"))))
    assert (contents(reports), list(map(faults, reports))) == (["ab", "c", "def"], [[], [], []])


def test_interleaved_responses(paste):
    first = [
        *RESPONSES[:-1],
        RESPONSES[-1] | {"response": RESPONSES[-1]["response"] | {"id": "r1"}},
    ]
    reports = paste(as_sse(interleaved(first, with_other_ids(first))))
    assert [(reply_of(report), faults(report)) for report in reports] == [(REPLY, [])] * 2


def test_interleaved_messages_cannot_be_told_apart(paste):
    with pytest.raises(StreamcheckError, match="interleaved"):
        paste(
            as_sse(
                MESSAGES[:4] + interleaved(with_other_ids(MESSAGES), MESSAGES[4:]) + MESSAGES[-3:]
            )
        )


@pytest.mark.parametrize("every_delta", [{}, {"role": "assistant"}])
@pytest.mark.parametrize("changed", [range(6), [0], [4], [4, 5], [2]], ids=str)
def test_a_server_may_change_the_id_within_a_stream(paste, changed, every_delta):
    events = reply("x", "a", "b", "c", **every_delta)
    events = [event | {"id": f"n{n}"} if n in changed else event for n, event in enumerate(events)]
    assert contents(paste(as_sse(events))) == ["abc"]
    again = [event | {"id": f"{event['id']}-2"} for event in events]
    assert contents(paste(as_sse(events) + "data: [DONE]\n\n" + as_sse(again))) == ["abc"] * 2


def test_text_after_the_finish_is_a_fault_and_no_second_stream(paste):
    [report] = paste(as_sse([ROLE, chat("stop", content="a"), chat(content="b")]))
    assert ("finish-reason", "error") in faults(report)


def test_each_stream_gets_the_request_before_it(paste):
    def request(**fields):
        return f"sent {dumps({'model': 'm', 'stream': True, 'messages': [], **fields})}\n"

    text = request() + as_sse(reply("x", "a"))
    text += request(response_format={"type": "json_object"}) + as_sse(reply("y", "a"))
    assert list(map(faults, paste(text))) == [[], [("invalid-output", "error")]]


REQUEST = dumps({"model": "m", "messages": [], "response_format": {"type": "json_object"}})
BODIES = [
    as_sse(reply("x", *["It's", "a", "long", "", "line,", "très", "long,", ""] * 9)),
    dumps(whole("{}")),
]


def cassette(write_response):
    exchanges = [{"request": {"body": REQUEST}, "response": write_response(b)} for b in BODIES]
    other = {"request": {"body": None}, "response": write_response('{"error": "Not found"}')}
    return {"interactions": [other, *exchanges]}


def compressed(encoding, compress):
    headers = {"Content-Encoding": [encoding]}
    return lambda body: {"headers": headers, "body": {"string": compress(body.encode())}}


def har(write_content):
    request = {"url": "/v1/chat/completions", "postData": {"text": REQUEST}}
    entries = [{"request": request, "response": {"content": write_content(b)}} for b in BODIES]
    return dumps({"log": {"version": "1.2", "entries": entries}}, indent=1)


PLAIN = cassette(lambda body: {"body": {"string": body}})
ARCHIVES = {
    "folded YAML": yaml.dump(PLAIN, allow_unicode=True, width=40),
    "escaped YAML": yaml.dump(PLAIN, default_style='"', width=40).replace(
        '"interactions"', "interactions"
    ),
    "YAML in Markdown": f"See:\n```yaml\n{yaml.dump(PLAIN)}```\nThanks",
    "a body that is a string": yaml.dump(cassette(lambda body: {"body": body})),
    "gzip in YAML": yaml.dump(cassette(compressed("gzip", gzip.compress))),
    "Brotli in YAML": yaml.dump(cassette(compressed("br", brotli.compress))),
    "zstd in YAML": yaml.dump(cassette(compressed("zstd", zstandard.compress))),
    "a JSON cassette": dumps(PLAIN),
    "HAR": har(lambda body: {"text": body}),
    "base64 in HAR": har(
        lambda b: {"text": base64.b64encode(b.encode()).decode(), "encoding": "base64"}
    ),
}


@pytest.mark.parametrize("name", ARCHIVES)
def test_an_archive(paste, name):
    for data in (ARCHIVES[name].encode(), gzip.compress(ARCHIVES[name].encode())):
        reports = paste(data)
        assert contents(reports) == ["It'salongline,trèslong," * 9, "{}"]
        assert list(map(faults, reports)) == [[("invalid-output", "error")], []]


def test_a_response_that_cannot_be_read_is_in_the_verdict(printed):
    gemini = {"request": {"body": '{"contents": []}'}, "response": {"body": '{"candidates": []}'}}
    text = printed(yaml.dump({"interactions": [PLAIN["interactions"][2], gemini]}))
    assert "but 1 other response in the file could not be read" in text


def test_a_cassette_runs_no_code(paste, tmp_path):
    made = tmp_path / "made"
    assert len(paste(f"{yaml.dump(PLAIN)}x: !!python/object/apply:os.mkdir ['{made}']\n")) == 2
    assert not made.exists()


ALIASES = "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (yaml.dump(PLAIN)[:600], "not valid YAML"),
        (har(lambda body: {"text": body})[:600], "not valid JSON"),
        ("interactions:\n- " + "[" * 300 + "]" * 300, "nested too deeply"),
        (f"a0: &a0 x\n{ALIASES}interactions:\n- *a40", "repeats too much"),
        (
            "interactions:\n- request: {}\n  response: {body: Hi}\n",
            "no request in it went to a model",
        ),
        (gzip.compress(b"data: {}" * 99)[:12] + bytes(range(99)), "compressed data is damaged"),
    ],
    ids=range(6),
)
def test_a_broken_archive(paste, data, words):
    with pytest.raises(StreamcheckError, match=words):
        paste(data)


@pytest.fixture
def two(tmp_path):
    (tmp_path / "two.sse").write_text(as_sse(reply("x", "a") + reply("y", "<think>b</think>c")))
    return tmp_path / "two.sse"


def test_python_takes_the_number_of_a_stream(two):
    assert streamcheck.check(two, stream=1).choices[0].content == "a"
    assert streamcheck.check(streamcheck.load(two, stream=2)).stream == 2
    assert streamcheck.check(stream="answer").stream == 1
    for function in (streamcheck.load, streamcheck.check):
        with pytest.raises(StreamcheckError, match=r"has 2 streams.*stream=N"):
            function(two)
        for number in (0, 3):
            with pytest.raises(StreamcheckError, match=f"no stream {number}"):
                function(two, stream=number)


def test_the_commands_take_each_stream(cli, refused, two):
    text = cli("check", two.name).stdout
    assert re.search(r"two.sse \(stream 2 of 2\): .*1 warning", text)
    assert "2 streams: 1 with warnings, 1 with no fault" in text
    for command in (["check"], ["replay"], ["sweep", "-p", "qwen3"]):
        for option, numbers in (([], [1, 2]), (["--stream", "2"], [2])):
            lines = cli(*command, two.name, *option, "--format", "json").stdout.splitlines()
            assert [json.loads(line)["stream"] for line in lines] == numbers
    assert "--stream N" in refused("report", two.name, "-o", "bug.md")
    cli("report", two.name, "-o", "bug.md", "--stream", "2")
    assert "streamcheck replay two.sse --stream 2" in (two.parent / "bug.md").read_text()


def test_a_folder_has_streams_and_replies_but_no_prose(cli, tmp_path):
    taken = {
        "a.sse.gz": gzip.compress(as_sse(CHAT).encode()),
        "b.json": dumps(whole("Hi")).encode(),
        "c.yaml": (ARCHIVES["gzip in YAML"] + "uri: /v1/chat/completions\n").encode(),
        "d.har": ARCHIVES["HAR"].encode(),
    }
    left = {
        "notes.md": b"<think>Hm</think> and the finish_reason is in a ChoiceDeltaToolCall.",
        "compose.yaml": b"url: /v1/chat/completions\n",
        "request.json": REQUEST.encode(),
    }
    for name, data in (taken | left).items():
        (tmp_path / name).write_bytes(data)
    done = cli("check", ".", "--format", "json")
    assert {json.loads(line)["source"] for line in done.stdout.splitlines()} == set(taken)
    assert done.stderr == ""
