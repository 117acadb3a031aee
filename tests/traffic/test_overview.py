"""What `check` prints for a folder, and `replay --messages`."""

import json
from datetime import UTC, datetime, timedelta

import pytest

import streamcheck
from streamcheck.errors import StreamcheckError
from streamcheck.traffic.selecting import parse_time
from tests.streams import sse
from tests.traffic.recording import (
    assistant,
    call,
    events,
    record,
    record_error,
    record_sample,
    results,
    user,
    wire,
    write,
)


@pytest.fixture
def day(tmp_path):
    """Twenty healthy streams of two models, a leak that is sent back, and an HTTP error."""
    folder = tmp_path / "day"
    for n in range(20):
        model, port = ("small", 8000) if n < 15 else ("small-fast", 8001)
        placing = {"model": model, "port": port, "second": 600 * n}
        record(folder / f"ok{n:02}.jsonl", [user(f"Ask {n}")], assistant("Fine."), **placing)
    history = record_sample(folder / "leak.jsonl", "stop-leak", second=30)
    [leaked] = streamcheck.check("stop-leak").choices
    history += [assistant(leaked.content, reasoning=leaked.reasoning), user("And four?")]
    record(folder / "copy.jsonl", history, assistant("<think>\nHm.\n</think>\n\nNine."), second=40)
    record_error(folder / "long.jsonl", [user("Long")], "too long \x1b[2J", second=50)
    return folder


def sources(done):
    return [json.loads(line)["source"][4:-6] for line in done.stdout.splitlines()]


def test_a_folder_gets_its_faulty_streams_and_each_diagnosis_once(cli, day):
    record_sample(day / "leak2.jsonl", "stop-leak", second=9000)
    done = cli("check", "day", COLUMNS="80")
    lines, text = done.stdout.splitlines(), " ".join(done.stdout.split())
    assert [line.split()[:2] for line in lines[:4]] == [
        ["!", "day/copy.jsonl"],
        ["✗", "day/leak.jsonl"],
        ["✗", "day/leak2.jsonl"],
        [],
    ]
    assert "turn 2/2 not-separated (damage from turn 1)" in text
    assert text.count("the reasoning lost its end") == text.count("error in 2 streams") == 1
    assert "The damage began in day/leak.jsonl" in text
    assert "24 streams: 2 with errors, 1 with warnings, 20 with no fault, 1 refused" in text
    assert ("day/ok" not in text, "\x1b" not in text, "too long" in text) == (True, True, True)
    assert (max(map(len, lines)) <= 80, done.returncode, done.stderr) == (True, 1, "")


def test_details_and_healthy_streams_come_on_request(cli, day):
    details = cli("check", "day", "--details").stdout
    assert "The damage began in day/leak.jsonl" in details
    assert 'reasoning "e." never reached the client' in details
    assert "day/ok" not in details
    assert cli("check", "day", "--all").stdout.count("✓ day/ok") == 20


@pytest.mark.parametrize(
    ("options", "expected", "code"),
    [
        (["--model", "small"], [f"ok{n:02}" for n in range(15)], 0),
        (["--model", "FAST", "--since", "2026-03-04T13:00Z"], ["ok18", "ok19"], 0),
        (["--server", ":8001", "--until", "2026-03-04T12:40Z"], ["ok15"], 0),
        (["--rule", "lost-text,not-separated"], ["copy", "leak"], 1),
        (["--conversation", "copy"], ["copy", "leak"], 1),
    ],
)
def test_filters_choose_the_streams_and_the_exit_code(cli, day, options, expected, code):
    done = cli("check", "day", "--format", "json", *options)
    assert (sources(done), done.returncode) == (expected, code)


def test_groups_are_counted(cli, day):
    by_time = cli("check", "day", "--group-by", "time", TZ="UTC").stdout
    assert "2026-03-04 11:00  6 streams: 6 with no fault; median first token 0.02 s" in by_time
    by_rule = cli("check", "day", "--group-by", "rule", "--server", "8000").stdout
    assert "lost-text  1 stream: 1 with errors" in by_rule
    assert "18 of 23 streams" in by_rule


def test_a_mistyped_model_cannot_pass(refused, day):
    assert "choose from m, " in refused("check", "day", "--model", "large")


def test_times_are_read_as_people_type_them():
    now = datetime.now().astimezone()
    assert abs(parse_time("1.5h", "--since") - (now - timedelta(minutes=90))) < timedelta(minutes=1)
    assert parse_time("9:05", "--since").strftime("%F %R") == f"{now:%F} 09:05"
    assert parse_time("2026-03-04 10:00Z", "--since") == datetime(2026, 3, 4, 10, tzinfo=UTC)
    with pytest.raises(StreamcheckError, match="--since noon is not a time: write it as"):
        parse_time("noon", "--since")


def test_the_json_has_the_facts_of_the_exchange(tmp_path):
    usage = {"id": "r1", "choices": [], "usage": {"prompt_tokens": 7, "completion_tokens": 2}}
    deltas = [{"role": "assistant", "content": ""}, {"content": "Hi"}]
    chunks = [{"id": "r1", "model": "m", "choices": [{"delta": each}]} for each in deltas]
    report = streamcheck.check(write(tmp_path / "a", {}, wire(*chunks, usage)))
    assert (report.model, report.response_id) == ("m", "r1")
    assert report.time == "2026-03-04T10:00:00+00:00"
    assert report.url == "http://localhost:8000/v1/chat/completions"
    assert report.usage == {"prompt_tokens": 7, "completion_tokens": 2, "total_tokens": 9}
    assert (report.time_to_first_token, report.duration) == (0.02, 0.5)


@pytest.mark.parametrize(
    "events",
    [
        [
            {
                "type": "message_start",
                "message": {"id": "r", "usage": {"input_tokens": 3, "cache_read_input_tokens": 4}},
            },
            {"type": "message_delta", "delta": {}, "usage": {"output_tokens": 2}},
        ],
        [
            {
                "type": "response.completed",
                "response": {"id": "r", "usage": {"input_tokens": 7, "output_tokens": 2}},
            }
        ],
        [{"id": "r", "done": True, "response": "Hi", "prompt_eval_count": 7, "eval_count": 2}],
    ],
    ids=["messages", "responses", "ollama"],
)
def test_the_usage_has_the_same_names_in_every_dialect(events, tmp_path):
    (tmp_path / "saved").write_text("".join(f"data: {json.dumps(each)}\n\n" for each in events))
    report = streamcheck.check(tmp_path / "saved")
    assert (report.response_id, list(report.usage.values())) == ("r", [7, 2, 9])


def test_replay_shows_the_messages_and_tools(cli, tmp_path):
    tide = call(port="Vigo")
    history = [user("Tide? \x1b[2J[b]"), assistant(None, tide, reasoning="Ask."), *results(tide)]
    history += [user("x" * 1000), *[assistant("Hm."), user("Well?")] * 30]
    record(tmp_path / "a.jsonl", history, assistant("Soon."))
    text = " ".join(cli("replay", "a.jsonl", "--messages").stdout.split())
    assert "tool get_tide(port: string) The next high tide" in text
    assert '1 user Tide? ␛[2J[b] 2 assistant reasoning Ask. call get_tide {"port": "Vigo"}' in text
    assert "… 24 messages, which --all shows" in text
    whole = cli("replay", "a.jsonl", "--messages", "--all").stdout
    assert ("from get_tide: 14:05" in whole, "x" * 1000 in whole) == (True, True)
    done = cli("replay", "a.jsonl", "--messages", "--format", "json")
    assert json.loads(done.stdout)["request"]["messages"] == history


def test_the_turns_in_a_piped_har_file_are_linked(cli):
    tide, ask = call(port="Vigo"), [user("Tide?")]
    changed = assistant(None, call(id=tide["id"], port="Cork"))
    turns = [(ask, assistant(None, tide)), ([*ask, changed, *results(tide)], assistant("Soon."))]
    entries = []
    for number, (messages, reply) in enumerate(turns):
        body = {"text": json.dumps({"messages": messages})}
        sent = sse(*events(reply, id=f"r{number}", model="m", size=9)).decode()
        request = {"url": "/v1/chat/completions", "postData": body}
        entries.append({"request": request, "response": {"content": {"text": sent}}})
    done = cli("check", "-", stdin=json.dumps({"log": {"version": "1.2", "entries": entries}}))
    assert "- (stream 2 of 2): the client changed a tool call's arguments" in done.stdout
    assert "turn     2, after - (stream 1 of 2)" in done.stdout
