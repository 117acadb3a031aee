"""A family that is given or learned, on each command that judges and in Python."""

import json
import shlex
import threading

import httpx
import pytest
from tokenizers import Tokenizer

import streamcheck
from streamcheck.errors import StreamcheckError
from streamcheck.learning.template import Conversation
from tests.learning.invented import renderer
from tests.learning.test_learn import EXAMPLE, TEMPLATE
from tests.mock_server import Handler, MockServer
from tests.proxying import CHAT, REQUEST, proxying
from tests.streams import end, found, row, sse, stream

REPLY = "Hm.<|/mull|>Ok.<|ask|>get_tide<|arg|>port<|is|>Brest<|/ask|>"
MARKERS = ["<|mull|>", "<|/mull|>", "<|ask|>", "<|/ask|>", "<|arg|>", "<|is|>"]
PROMPT = ["<|role|>", "assistant\n", "<|mull|>"]
PARSERS = """
class Leaks:
    def step(self, text, token_ids, finished):
        return {"content": text}

class OnlyReasoning:
    def __init__(self):
        self.text = ""

    def step(self, text, token_ids, finished):
        self.text += text
        reasoning, _, content = self.text.partition("<|/mull|>")
        return {"reasoning": reasoning, "content": content} if finished else None
"""


def json_of(done):
    return [json.loads(line) for line in done.stdout.splitlines()]


def test_a_stream_in_a_new_format_is_checked_in_full_only_with_its_family():
    rows = row("Hm.¦<|/mull|>¦Ok¦.", r="Hm.", c="Ok"), row(["<|over|>"], finish="stop")
    source = stream(*rows, prompt=PROMPT)
    assert "lost-text" in {skip.rule for skip in streamcheck.check(source).skipped}
    report = streamcheck.check(source, family=EXAMPLE)
    assert (report.family, found(report)) == ("new_model", [("lost-text", "error", 2)])


@pytest.mark.parametrize(
    ("server_parser", "expected"),
    [("brand_new+brand_new", ("marker-leak", "error")), ("none", ("not-separated", "warning"))],
)
def test_with_a_family_the_server_s_parsers_may_have_any_name(server_parser, expected):
    source = stream(row("Hm.¦<|/mull|>¦Ok", c="Hm.<|/mull|>Ok"), end(), prompt=PROMPT)
    report = streamcheck.check(source, family=EXAMPLE, server_parser=server_parser)
    assert expected in [finding[:2] for finding in found(report)]


def test_markers_that_the_recording_shows_to_be_special_may_be_skipped():
    source = stream(row("Hm.¦<|/mull|>¦Ok", c="Hm.Ok"), end(), prompt=PROMPT)
    assert found(streamcheck.check(source, family=EXAMPLE)) == [("not-separated", "warning", 2)]


def test_reasoning_that_the_family_lacks_is_skipped_and_not_faulted():
    source = stream(row("<think>¦Hm.¦</think>¦Ok", r="Hm.", c="Ok"), end())
    report = streamcheck.check(source, family="llama3_json")
    assert found(report) == []
    assert "no format for that" in {skip.rule: skip.why for skip in report.skipped}["lost-text"]


def test_python_takes_a_family_everywhere(tmp_path):
    (path := tmp_path / "out.txt").write_text(REPLY)
    loaded = streamcheck.load(path, raw=True, family=EXAMPLE)
    [replayed] = streamcheck.replay(loaded, "reference").replays[0].choices
    checked = streamcheck.check(loaded).choices[0]
    for choice in (replayed, checked, streamcheck.parse(REPLY, family=EXAMPLE)):
        calls = [(call.name, call.arguments) for call in choice.tool_calls]
        assert (choice.reasoning, choice.content) == ("Hm.", "Ok.")
        assert calls == [("get_tide", '{"port": "Brest"}')]
    assert streamcheck.sweep("scenario:new_model/call", "reference", family=EXAMPLE).faults == []
    with pytest.raises(StreamcheckError, match="pass family= to load"):
        streamcheck.replay(loaded, "reference", family="qwen3")


def test_the_reference_parser_follows_each_reply():
    for name in ("scenario:glm47/call", "scenario:apertus/call"):
        [choice] = streamcheck.replay(name, "reference").replays[0].choices
        assert choice.tool_calls[0].name == "get_tide"
    assert streamcheck.parse("[THINK]Hm.[/THINK]Ok.", "reference").reasoning == "Hm."


def test_a_class_is_held_to_what_it_parses_and_to_all_if_it_parses_nothing(cli, tmp_path):
    (tmp_path / "parsers.py").write_text(PARSERS)
    scenarios = ["scenario:new_model/reasoning", "scenario:new_model/call"]
    options = ["--family", EXAMPLE, "--format", "json"]
    right = cli("sweep", *scenarios, "-p", "parsers.py:OnlyReasoning", *options)
    assert (right.returncode, "sends no tool calls" in right.stderr) == (0, True)
    leaks = cli("sweep", scenarios[0], "-p", "parsers.py:Leaks", *options)
    fault = json_of(leaks)[0]["faults"][0]
    again = cli(*shlex.split(fault["command"])[1:], "--fail-on", "error")
    assert (leaks.returncode, again.returncode, fault["rule"] in again.stdout) == (1, 1, True)


def test_a_report_names_the_family_in_its_command(cli, tmp_path):
    cli("report", "scenario:new_model/call", "--family", EXAMPLE, "-p", "reference", "-o", "bug.md")
    assert "--parser reference --family new_model.jinja" in (tmp_path / "bug.md").read_text()


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("hermes", None),
        ("seed-oss", None),
        ("apretus", "did you mean apertus?"),
        ("a.toml", "no such"),
    ],
)
def test_a_name_is_looked_up_or_refused(cli, refused, source, cause):
    if cause:
        assert cause in refused("check", "answer", "--family", source)
    else:
        assert cli("check", "scenario:qwen3/answer", "--family", source).stderr == ""


@pytest.fixture
def new_tokenizer(tokenizer):
    extended = Tokenizer.from_str(tokenizer.to_str())
    extended.add_tokens(MARKERS)
    extended.add_special_tokens(["<|role|>", "<|over|>"])
    return extended


@pytest.fixture
def model_folder(new_tokenizer, tmp_path):
    (folder := tmp_path / "Pier-1B").mkdir()
    new_tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text('{"tokenizer_class": "PreTrainedTokenizerFast"}')
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    return folder


class TemplateHandler(Handler):
    """It renders messages in `/tokenize`, as vLLM does."""

    def reply_to(self, path, body):
        if path != "/tokenize" or "messages" not in body:
            return super().reply_to(path, body)
        for call in (call for each in body["messages"] for call in each.get("tool_calls", ())):
            call["function"]["arguments"] = json.loads(call["function"]["arguments"])
        fields = body.get("tools"), body["add_generation_prompt"], body["chat_template_kwargs"]
        rendered = self.server.render(Conversation(body["messages"], *fields))
        return self.send(200, {"tokens": self.server.tokenizer.encode(rendered.text).ids})


@pytest.fixture
def new_server(new_tokenizer):
    with MockServer(new_tokenizer) as mock:
        mock.RequestHandlerClass, mock.render = TemplateHandler, renderer(TEMPLATE)
        mock.reply = f"<|mull|>{REPLY}"
        threading.Thread(target=mock.serve_forever, args=(0.01,), daemon=True).start()
        yield mock
        mock.shutdown()


def serve_as(server, owner, root=None):
    model = {"id": "pier", "owned_by": owner, "root": root}
    server.routes["/v1/models"] = 200, {"data": [model]}


def recorded_families(path):
    records = map(json.loads, path.read_text().splitlines())
    return [record for record in records if record["type"] == "family"]


@pytest.mark.parametrize("source", ["tokenize", "props", "folder", "--tokenizer", "--family"])
def test_capture_records_the_family_and_the_recording_needs_nothing_else(
    cli, tmp_path, new_server, model_folder, source
):
    options = {"--tokenizer": [source, model_folder], "--family": [source, EXAMPLE]}.get(source, [])
    owner = {"tokenize": "vllm", "props": "llamacpp"}.get(source)
    serve_as(new_server, owner, str(model_folder) if source == "folder" else None)
    new_server.routes["/props"] = 200, {"chat_template": TEMPLATE}
    if source == "props":
        new_server.routes["/tokenize"] = new_server.routes["/apply-template"] = 404, {}
    assert (
        cli("capture", "Hi", "--url", new_server.url, "-o", "out.jsonl", *options).returncode == 0
    )
    [record] = recorded_families(tmp_path / "out.jsonl")
    assert record.get("given", False) == (source == "--family")
    assert "{%" not in json.dumps(record)

    done = cli(
        "replay", "out.jsonl", "-p", "reference", "--format", "json", PYTHONPROFILEIMPORTTIME="1"
    )
    [choice] = json_of(done)[0]["replays"][0]["choices"]
    assert (choice["reasoning"], choice["tool_calls"][0]["name"]) == ("Hm.", "get_tide")
    assert "learning" not in done.stderr


def test_doctor_learns_once_and_checks_each_probe_in_that_format(cli, new_server):
    serve_as(new_server, "vllm")
    [report] = json_of(cli("doctor", new_server.url, "--format", "json"))
    assert report["family"] == "pier"
    # This server has no parsers, and only the learned format shows that.
    assert any("the reasoning is in the answer" in d["summary"] for d in report["diagnoses"])
    bodies = [json.dumps(each.body) for each in new_server.requests if each.path == "/tokenize"]
    rendered = [body for body in bodies if "messages" in body]
    assert len(rendered) == len(set(rendered))


@pytest.mark.parametrize("options", [[], ["--family", EXAMPLE]])
def test_the_proxy_learns_once_and_records_the_family_each_time(tmp_path, new_server, options):
    serve_as(new_server, "vllm")
    with proxying(new_server.url, tmp_path / "streams", "--token-ids", *options) as proxy:
        for _ in range(2):
            httpx.post(proxy.url + CHAT, json=REQUEST | {"model": "pier"}, verify=False)
        paths = proxy.stop()
    name = "new_model" if options else "pier"
    assert [streamcheck.check(path).family for path in paths] == [name, name]
    bodies = [json.dumps(each.body) for each in new_server.requests if each.path == "/tokenize"]
    rendered = [body for body in bodies if "messages" in body]
    assert (len(rendered), bool(rendered)) == (len(set(rendered)), not options)


def test_nothing_is_recorded_if_a_built_in_family_fits(cli, tmp_path, new_server):
    serve_as(new_server, "vllm")
    new_server.render = renderer(
        "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}"
        "{% for c in m.tool_calls or [] %}<tool_call>{{ c.function | tojson }}</tool_call>"
        "{% endfor %}<|im_end|>{% endfor %}"
        "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
    )
    assert cli("capture", "Hi", "--url", new_server.url, "-o", "out.jsonl").returncode == 0
    assert any("messages" in each.body for each in new_server.requests if each.path == "/tokenize")
    assert recorded_families(tmp_path / "out.jsonl") == []


def test_a_saved_stream_s_format_is_learned_from_the_tokenizer(
    tmp_path, new_tokenizer, model_folder
):
    ids = new_tokenizer.encode("<|mull|>Hm.<|/mull|>Ok.<|over|>").ids
    delta = {"reasoning": "Hm.", "content": "<|/mull|>Ok."}
    event = {"choices": [{"delta": delta, "token_ids": ids, "finish_reason": "stop"}]}
    (path := tmp_path / "out.sse").write_bytes(sse(event, "[DONE]"))
    report = streamcheck.check(streamcheck.load(path, tokenizer=model_folder))
    assert (report.family, found(report)) == ("pier_1b", [("marker-leak", "error", 1)])
