"""Every form, in every setting, in every dialect, reads as the clean stream does."""

import json
import pprint

import pytest

from streamcheck import StreamcheckError, check
from tests.events import CHAT, MESSAGES, OLLAMA, REPLY, STREAMS, reply_of, saved
from tests.sources.pasting import as_sse, dumps
from tests.streams import found, read_saved


def line_per_event(write):
    return lambda events: "".join(f"{write(event)}\n" for event in events)


def in_reads(data, size):
    return "".join(f"{data[at : at + size]!r}\n" for at in range(0, len(data), size))


def sdk_repr(value, name="Chunk"):
    if isinstance(value, dict) and name not in ("Input", "Arguments"):
        fields = (f"{key}={sdk_repr(item, key.title())}" for key, item in value.items())
        return f"{name}(extra=Unset(), {', '.join(fields)})"
    if isinstance(value, list):
        return f"[{', '.join(sdk_repr(item, name) for item in value)}]"
    return repr(value)


def wrapped(events):
    lines = as_sse(events).split("\n")
    return "\n".join(line[at : at + 61] for line in lines for at in range(0, len(line) + 1, 61))


FORMATS = {
    "events": as_sse,
    "JSON lines": line_per_event(dumps),
    "JSON with no line ends": lambda events: "".join(map(dumps, events)),
    "array": dumps,
    "pretty array": lambda events: dumps(events, indent=2),
    "pretty objects": line_per_event(lambda event: dumps(event, indent=2)),
    "pretty data": line_per_event(lambda event: f"data: {dumps(event, indent=2)}"),
    "inside an object": lambda events: dumps({"ok": True, "chunks": events}, indent=1),
    "lines of bytes": lambda events: line_per_event(repr)(as_sse(events).encode().splitlines()),
    "lines of str": lambda events: line_per_event(repr)(as_sse(events).split("\n")),
    "list of lines": lambda events: repr(as_sse(events).split("\n")),
    "reads of bytes": lambda events: in_reads(as_sse(events).encode(), 7),
    "one string": lambda events: dumps(as_sse(events)),
    "dicts": line_per_event(repr),
    "pprint": line_per_event(lambda event: pprint.pformat(event, width=30)),
    "SDK objects": line_per_event(sdk_repr),
    "list of SDK objects": sdk_repr,
}


def prefixed(prefix):
    def write(text):
        return "\n".join(prefix.format(n=n) + line for n, line in enumerate(text.split("\n"), 95))

    return write


def in_json_log(field, end):
    write = line_per_event(
        lambda line: json.dumps({"time": "now", field: line + end, "level": "info"})
    )
    return lambda text: write(text.split("\n"))


SURROUNDINGS = {
    "alone": lambda text: text,
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "curl -i": lambda text: f"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n\r\n{text}",
    "curl -v": lambda text: (
        f"* Trying 127.0.0.1:8000...\n> POST /v1 HTTP/1.1\n}} [93 bytes data]\n< HTTP/1.1 200 OK\n"
        f"<\n{{ [5 bytes data]\n{text}\n* Connection #0 to host localhost left intact\n"
    ),
    "issue": lambda text: f"It's broken {{see below:\n\n```json\n{text}\n```\n\nAny idea (\n",
    "quote": prefixed("> "),
    "indented": prefixed("    "),
    "logging": prefixed("2026-03-02 10:15:00,{n} DEBUG [client] "),
    "compose": prefixed("\x1b[36mapi-1  |\x1b[0m "),
    "kubectl": prefixed("[pod/llm-7d9/api] 2026-03-02T10:15:00.{n}Z "),
    "journald": prefixed("Mar 02 10:15:00 host python[{n}]: "),
    "vLLM": prefixed("(APIServer pid=1) INFO 03-02 10:15:00 [serving.py:{n}] "),
    "cat -n": prefixed("{n:6}\t"),
    "docker's JSON": in_json_log("log", "\n"),
    "journald's JSON": in_json_log("MESSAGE", ""),
}


def read(text):
    return read_saved(text.encode(), "test")


def assert_same(stream, events):
    clean = saved(*events)
    assert [chunk.choices for chunk in stream.chunks] == [chunk.choices for chunk in clean.chunks]
    assert (stream.dialect, stream.is_excerpt, stream.problem_chunks) == (clean.dialect, False, [])


@pytest.mark.parametrize("setting", SURROUNDINGS)
@pytest.mark.parametrize("form", FORMATS)
def test_a_form_in_a_setting(form, setting):
    for events in STREAMS.values():
        assert_same(read(SURROUNDINGS[setting](FORMATS[form](events))), events)


def test_lines_that_a_terminal_wrapped():
    for events in STREAMS.values():
        assert_same(read(wrapped(events)), events)


METER = "\r100  5407    0  5405  100     2   7317      2 --:--:--  0:00:01 --:--:--  7316"


@pytest.mark.parametrize(
    "words",
    [
        "* Closing connection 0\n",
        "* TLSv1.2 (IN), TLS header, Supplemental data (23):\n{ [5 bytes data]\n",
        f"{METER}{METER}\n* Connection #0 to host localhost left intact\n",
    ],
)
def test_curls_own_words_may_land_anywhere(words):
    text = as_sse(MESSAGES)
    for at in range(0, len(text), 5):
        first = METER if METER in words else ""
        assert_same(read(first + text[:at] + words + text[at:]), MESSAGES)


def test_reads_of_str():
    assert_same(read(in_reads(as_sse(CHAT), 7)), CHAT)


def test_what_print_gives_for_ollamas_objects():
    fields = line_per_event(
        lambda e: " ".join(f"{k}={sdk_repr(v, k.title())}" for k, v in e.items())
    )
    assert_same(read(fields(OLLAMA)), OLLAMA)


def test_just_the_choices_or_just_the_deltas():
    choices = [event["choices"][0] for event in CHAT[:-1]]
    assert_same(read(line_per_event(sdk_repr)(choices)), CHAT[:-1])
    deltas = line_per_event(lambda choice: sdk_repr(choice["delta"], "ChoiceDelta"))
    assert reply_of(check(read(deltas(choices)))) == REPLY
    report = check(read(deltas(choices)))
    assert found(report) == []
    assert "aborted" in {skip.rule for skip in report.skipped}


@pytest.mark.parametrize("form", ["events", "JSON lines", "dicts"])
def test_only_an_error_of_the_streams_own_is_the_servers(form):
    error, write = {"error": {"message": "Too busy"}}, FORMATS[form]
    retry = f"retrying after 429 - {error!r}\n"
    assert_same(read(retry + write(CHAT)), CHAT)
    logged = '{"level": "error", "error": {"message": "No cache"}}\n'
    assert_same(read(write(CHAT[:2]) + logged + write(CHAT[2:]) + logged), CHAT)
    for failed in (write(CHAT[:2]) + dumps(error), write([*CHAT[:2], error, CHAT[-1]])):
        assert ("aborted", "error", 3) in found(check(read(failed)))


def test_what_node_prints_by_default_has_no_deltas():
    with pytest.raises(StreamcheckError, match="stringify"):
        read("{\n  id: 'c1',\n  choices: [ { index: 0, delta: [Object], finish_reason: null } ]\n}")


def test_a_key_in_a_paste_is_not_shown():
    with pytest.raises(StreamcheckError, match='"curl -H \'…"'):
        read("curl -H 'Authorization: Bearer abc' localhost")


def test_a_log_that_has_each_chunk_twice_and_other_records():
    write = line_per_event(
        lambda e: f'raw data: {dumps(e)}\n{{"level": "x", "error": "y"}}\nparsed {e!r}'
    )
    stream = read(write(CHAT))
    assert_same(stream, CHAT)
    assert stream.ignored_lines == 2 * len(CHAT)


def test_the_ignored_lines_are_counted(cli, tmp_path):
    text = f"I get:\n\n```\n: ping\n{as_sse(MESSAGES)}data: [DONE]\n```\n"
    (tmp_path / "paste").write_text(text)
    assert "; 3 lines ignored" in cli("check", "paste").stdout
    assert json.loads(cli("check", "paste", "--format", "json").stdout)["lines_passed_over"] == 3


def test_the_request_in_a_pasted_command_is_used():
    body = dumps({"model": "m", "stream": True, "messages": [], "stop_sequences": ["X"]}, indent=2)
    for command in (f"curl -d '{body}'", f"curl -d '{body.replace(chr(10), '')}'"):
        stream = read(f"$ {command}\n{as_sse(MESSAGES)}")
        assert_same(stream, MESSAGES)
        assert stream.request.stop_strings == ["X"]


def test_nothing_is_evaluated(tmp_path):
    made = tmp_path / "made"
    line = f"Chunk(choices=[], x=open({str(made)!r}, 'w'), y=__import__('os').mkdir({str(made)!r}))"
    assert reply_of(check(read(f"{line_per_event(sdk_repr)(CHAT)}{line}"))) == REPLY
    assert not made.exists()


@pytest.mark.parametrize("dialect", STREAMS)
def test_no_excerpt_has_an_error(dialect):
    events = STREAMS[dialect]
    for start in range(len(events) - 1):
        for stop in range(start + 2, len(events) + 1):
            assert found(check(saved(*events[start:stop])), "error") == [], (start, stop)


@pytest.mark.parametrize("form", ["events", "pretty objects", "SDK objects"])
def test_a_paste_may_start_and_end_inside_an_event(form):
    text = FORMATS[form](CHAT)
    stream = read(text[20:-20])
    assert reply_of(check(stream)) == REPLY
    assert found(check(stream)) == []
    assert stream.unread_lines


def test_an_ellipsis_marks_an_excerpt():
    assert read(f"{as_sse(CHAT[:2])}[...]\n{as_sse(CHAT[4:])}").is_excerpt
    assert not read(f"...\n{as_sse(CHAT)}...").is_excerpt


@pytest.mark.parametrize("form", ["events", "JSON lines", "dicts"])
def test_a_line_that_the_logger_truncated_keeps_its_number(form):
    lines = [line for line in FORMATS[form](CHAT).split("\n") if line]
    lines[2] = lines[2][:90]
    stream = read(SURROUNDINGS["logging"]("\n".join(lines)))
    assert [bool(chunk.unreadable) for chunk in stream.chunks] == [n == 2 for n in range(len(CHAT))]


@pytest.mark.parametrize("parser", ["qwen3", "glm45"])
def test_the_servers_parser_chooses_among_families_with_the_same_markup(printed, parser):
    verdict = printed("<think>Easy.</think>Five.", "--server-parser", parser)
    assert verdict.startswith(f"paste: well-formed output of the {parser} family")
