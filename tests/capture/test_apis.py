"""The request and the key for each API, and how each kind of server is asked for its tokens."""

import json

import pytest

import streamcheck
from streamcheck import StreamcheckError
from streamcheck.capture import apis
from streamcheck.capture.body import BodyOptions, build_body
from streamcheck.capture.request_file import RequestFile, choose_address, choose_api
from tests.rig.script import TOOLS
from tests.streams import sse

FUNCTION = TOOLS[0]["function"]
USER = {"role": "user", "content": "Hi"}
SYSTEM = {"role": "system", "content": "Be brief."}
OPTIONS = {"system": "Be brief.", "tools": TOOLS[:1], "tool_choice": "get_tide", "stop": ["X"]}
OPTIONS |= {"max_tokens": 9, "top_p": 0.5, "seed": 1}
OLLAMA_OPTIONS = {"stop": ["X"], "num_predict": 9, "top_p": 0.5, "seed": 1}
OLLAMA_LINE = b'{"message": {"content": "Hello"}, "done": true, "done_reason": "stop"}\n'


@pytest.mark.parametrize(
    ("api", "unsupported", "body"),
    [
        (
            apis.COMPLETIONS,
            ["system", "tools", "tool_choice"],
            {"prompt": "Hi", "stop": ["X"], "max_tokens": 9, "top_p": 0.5, "seed": 1},
        ),
        (
            apis.RESPONSES,
            ["stop", "seed"],
            {
                "input": [USER],
                "instructions": "Be brief.",
                "tools": [{"type": "function", **FUNCTION}],
                "tool_choice": {"type": "function", "name": "get_tide"},
                **{"max_output_tokens": 9, "top_p": 0.5},
            },
        ),
        (
            apis.MESSAGES,
            ["seed"],
            {
                "messages": [USER],
                "system": "Be brief.",
                "tools": [
                    {
                        "name": "get_tide",
                        "description": FUNCTION["description"],
                        "input_schema": FUNCTION["parameters"],
                    }
                ],
                "tool_choice": {"type": "tool", "name": "get_tide"},
                **{"stop_sequences": ["X"], "max_tokens": 9, "top_p": 0.5},
            },
        ),
        (
            apis.OLLAMA,
            ["tool_choice"],
            {"messages": [SYSTEM, USER], "tools": TOOLS[:1], "options": OLLAMA_OPTIONS},
        ),
        (
            apis.OLLAMA_GENERATE,
            ["tools", "tool_choice"],
            {"prompt": "Hi", "system": "Be brief.", "options": OLLAMA_OPTIONS},
        ),
    ],
)
def test_each_option_is_translated_for_the_api_or_refused(api, unsupported, body):
    supported = {name: value for name, value in OPTIONS.items() if name not in unsupported}
    assert build_body("Hi", {}, BodyOptions(api, supported, ())) == body
    for name in unsupported:
        with pytest.raises(StreamcheckError, match=f"no field for --{name.replace('_', '-')}"):
            build_body("Hi", {}, BodyOptions(api, {name: OPTIONS[name]}, ()))


@pytest.mark.parametrize(
    ("api", "base", "field", "value"),
    [
        (apis.OLLAMA, {"options": {"num_ctx": 8}}, "options", {"num_ctx": 8, "num_predict": 9}),
        (apis.CHAT, {"max_completion_tokens": 99}, "max_completion_tokens", 9),
        (apis.RESPONSES, {"input": "Hi"}, "input", [USER, USER]),
    ],
)
def test_options_are_merged_into_the_request_file(api, base, field, value):
    assert build_body("Hi", base, BodyOptions(api, {"max_tokens": 9}, ()))[field] == value


@pytest.mark.parametrize(
    ("api_option", "url", "body", "endpoint"),
    [
        (None, "box:1", {"messages": [], "max_tokens": 1}, "http://box:1/v1/chat/completions"),
        (None, "box:1/x/v1/messages/", {}, "http://box:1/x/v1/messages"),
        (None, "box:1/completions", {}, "http://box:1/completions"),
        (None, "box:1/api/generate", {}, "http://box:1/api/generate"),
        (None, "box:1/api/chat/completions", {}, "http://box:1/api/chat/completions"),
        (None, "box:1", {"input": "Hi"}, "http://box:1/v1/responses"),
        (None, "box:1", {"prompt": "Hi"}, "http://box:1/v1/completions"),
        (None, "box:1", {"messages": [], "system": ""}, "http://box:1/v1/messages"),
        (None, "box:1/v1", {"prompt": "", "options": {}}, "http://box:1/api/generate"),
        ("ollama", "box", {}, "http://box:11434/api/chat"),
        ("ollama", "https://example.com/api", {}, "https://example.com/api/chat"),
        ("chat", "box:1/api/chat", {}, "http://box:1/v1/chat/completions"),
        ("messages", "box:1/v1/chat/completions", {}, "http://box:1/v1/messages"),
    ],
)
def test_the_api_comes_from_the_option_then_the_url_then_the_request(
    api_option, url, body, endpoint
):
    api = choose_api(api_option, url, RequestFile(body))
    assert str(choose_address(url, api, RequestFile(body)).url_for(api.path)) == endpoint


@pytest.mark.parametrize(
    ("api", "variable", "path", "answer", "key_headers"),
    [
        (
            "messages",
            "ANTHROPIC_BASE_URL",
            "/v1/messages",
            (sse({"type": "message_start", "message": {}}), "text/event-stream"),
            {"x-api-key": "key-of-anthropic"},
        ),
        (
            "ollama",
            "OLLAMA_HOST",
            "/api/chat",
            (OLLAMA_LINE, "application/x-ndjson"),
            {"authorization": "Bearer key-of-ollama"},
        ),
    ],
)
def test_an_api_gets_its_own_key_and_no_other(
    cli, server, tmp_path, api, variable, path, answer, key_headers
):
    server.routes[path] = 200, *answer
    keys = {f"{n.upper()}_API_KEY": f"key-of-{n}" for n in ("openai", "anthropic", "ollama")}
    keys |= {"ANTHROPIC_AUTH_TOKEN": "", variable: server.url}
    done = cli("capture", "Hi", "--api", api, "-o", "out.jsonl", **keys)
    assert (done.returncode, done.stderr) == (0, "")
    for _, headers, _ in server.requests:
        assert {name: value for name, value in headers.items() if "key-of" in value} == key_headers
    assert "key-of" not in (tmp_path / "out.jsonl").read_text()
    assert streamcheck.load(tmp_path / "out.jsonl").dialect == api


def test_logprobs_are_requested_if_the_error_names_return_token_ids(cli, server):
    server.refused_fields, server.refusal = ["return_token_ids"], "return_token_ids cannot stream"
    assert "refused return_token_ids" in cli("capture", "Hi", "--url", server.url).stderr
    assert [body.get("logprobs") for body in server.chat_bodies()] == [None, True]


def test_a_recorded_request_is_sent_again(cli, refused, server, tmp_path):
    server.routes["/api/chat"] = 200, OLLAMA_LINE, "application/x-ndjson"
    cli("capture", "Hi", "--url", f"{server.url}/api/chat", "-m", "gone", "-o", "first.jsonl")
    first = server.requests[-1]
    assert server.url in refused("capture", "--request", "first.jsonl", OLLAMA_HOST="")
    again = ["capture", "--request", "first.jsonl", "--url", server.url]
    assert "for the ollama API" in refused(*again, "--api", "chat")
    assert "using mock, since the server has no gone" in cli(*again).stderr
    second = server.requests[-1]
    assert (second.path, second.body) == ("/api/chat", first.body | {"model": "mock"})
    header = (tmp_path / "first.jsonl").read_text().splitlines()[0]
    assert json.loads(header)["dialect"] == "ollama"
    (tmp_path / "first.jsonl").write_text(header)
    assert "holds no request" in refused(*again)


def test_a_responses_request_may_have_its_input_on_the_server():
    body = {"prompt": {"id": "p1"}}
    assert build_body(None, body, BodyOptions(apis.RESPONSES, {}, ())) == body
    with pytest.raises(StreamcheckError, match="give a PROMPT"):
        build_body(None, {"model": "m"}, BodyOptions(apis.RESPONSES, {}, ()))


@pytest.mark.parametrize(
    ("api", "base", "left"),
    [
        (apis.CHAT, {"stop": "X"}, {}),
        (apis.CHAT, {}, {}),
        (apis.MESSAGES, {"stop_sequences": ["X"]}, {"max_tokens": 2048}),
        (apis.OLLAMA, {"options": {"stop": ["X"], "seed": 1}}, {"options": {"seed": 1}}),
    ],
)
def test_an_empty_stop_removes_the_requests_stop_strings(api, base, left):
    assert build_body("Hi", base, BodyOptions(api, {"stop": [""]}, ())) == {
        "messages": [USER],
        **left,
    }


def test_an_empty_stop_beside_another_is_left_out():
    options = BodyOptions(apis.CHAT, {"stop": ["", "Y"]}, ())
    assert build_body("Hi", {"stop": "X"}, options)["stop"] == ["Y"]


@pytest.mark.parametrize(("title", "is_dynamo"), [("NVIDIA Dynamo", True), ("FastAPI", False)])
def test_dynamo_is_asked_for_its_ids_in_nvext(title, is_dynamo, cli, server):
    server.routes["/v1/models"] = 200, {"data": [{"id": "m", "owned_by": "nvidia"}]}
    server.routes["/openapi.json"] = 200, {"info": {"title": title, "version": "1.6.1"}}
    cli("capture", "Hi", "--url", server.url, "--extra", '{"nvext": {"extra_fields": ["timing"]}}')
    [body] = server.chat_bodies()
    assert ("completion_token_ids" in body["nvext"]["extra_fields"]) == is_dynamo
    assert ("timing" in body["nvext"]["extra_fields"], "return_token_ids" in body) == (
        True,
        not is_dynamo,
    )


def test_a_refusal_of_dynamos_ids_keeps_the_users_own_nvext(cli, server):
    server.routes["/v1/chat/completions"] = 400, {"message": "`nvext.extra_fields` is refused"}
    own = {"nvext": {"greed_sampling": True, "extra_fields": ["completion_token_ids"]}}
    cli("capture", "Hi", "--url", server.url, "--extra", json.dumps(own))
    assert server.chat_bodies()[1]["nvext"] == {"greed_sampling": True}
