"""A real vLLM's traffic is recorded by the proxy, and played back by `serve`."""

import anthropic
import httpx
import openai
import pytest

import streamcheck
from tests.proxying import CHAT, proxying
from tests.rig import script
from tests.streams import found

pytestmark = pytest.mark.engine

MODEL = "scripted-qwen3"
TIDE = script.TOOLS[0]["function"]


def user(text):
    return [{"role": "user", "content": text}]


def openai_conversation(url):
    client = openai.OpenAI(base_url=f"{url}/v1", api_key="EMPTY", max_retries=0)
    history, replies = user(script.TIDE), []
    for _ in range(2):
        with client.chat.completions.stream(model=MODEL, messages=history, tools=script.TOOLS) as s:
            message = s.get_final_completion().choices[0].message
        replies.append(message.model_dump())
        for call in message.tool_calls or ():
            function = {"name": call.function.name, "arguments": call.function.arguments}
            sent_back = {"id": call.id, "type": "function", "function": function}
            history.append({"role": "assistant", "tool_calls": [sent_back]})
            history.append({"role": "tool", "tool_call_id": call.id, "content": "12:00"})
    assert len(history) > 2
    return replies


def anthropic_conversation(url):
    client = anthropic.Anthropic(base_url=url, api_key="EMPTY", max_retries=0)
    tools = [{"name": TIDE["name"], "input_schema": TIDE["parameters"]}]
    history, replies = user(script.TIDE), []
    for _ in range(2):
        with client.messages.stream(
            model=MODEL, max_tokens=200, messages=history, tools=tools
        ) as s:
            message = s.get_final_message()
        replies.append(message.model_dump())
        for call in (block for block in message.content if block.type == "tool_use"):
            history.append({"role": "assistant", "content": [call.model_dump(exclude_none=True)]})
            history += user([{"type": "tool_result", "tool_use_id": call.id, "content": "12:00"}])
    assert len(history) > 2
    return replies


def test_tool_conversations_replay_as_they_were_recorded(vllm, streamcheck_serve, tmp_path):
    with proxying(vllm[1], tmp_path / "streams", "--token-ids") as proxy:
        live = openai_conversation(proxy.url), anthropic_conversation(proxy.url)
        paths = proxy.stop()
    url = streamcheck_serve(*reversed(paths))
    assert (openai_conversation(url), anthropic_conversation(url)) == live


def test_other_exchanges_are_judged_and_replayed(vllm, streamcheck_serve, tmp_path):
    healthy = (script.SUM, script.TIDE, script.BOTH, script.JAPANESE, script.MENTION)
    requests = [(CHAT, {"messages": user(text), "tools": script.TOOLS}) for text in healthy]
    requests += [
        (CHAT, {"messages": user(script.TIDE), "tools": script.TOOLS, "return_token_ids": True}),
        (CHAT, {"messages": user(script.SUM), "n": 2, "max_tokens": 5}),
        ("/v1/messages", {"messages": user(script.SUM), "max_tokens": 200}),
        ("/v1/responses", {"input": script.SUM}),
        (CHAT, {"messages": user(script.SUM), "max_tokens": 10**8}),
        (CHAT, {"messages": user(script.SUM), "model": "absent", "stream": True}),
    ]

    def responses(url):
        sent = (httpx.post(url + path, json={"model": MODEL} | body) for path, body in requests)
        return [(r.status_code, r.headers["content-type"], r.content) for r in sent]

    with proxying(vllm[1], tmp_path / "streams") as proxy:
        live = responses(proxy.url)
        paths = proxy.stop()
    assert [status for status, *_ in live] == [200] * 9 + [400, 404]
    assert [found(streamcheck.check(path)) for path in paths] == [[]] * len(requests)
    assert responses(streamcheck_serve(*paths)) == live


def test_a_served_parser_has_its_servers_fault(vllm, streamcheck_serve):
    def content(url):
        client = openai.OpenAI(base_url=f"{url}/v1", api_key="EMPTY")
        chunks = client.chat.completions.create(
            model=MODEL, messages=user(script.SUM), stop=["STOP"], stream=True
        )
        return [text for chunk in chunks if (text := chunk.choices[0].delta.content)]

    release, url = vllm
    served = streamcheck_serve("answer", parser=f"vllm@{release}:qwen3+hermes", stop="STOP")
    assert content(served) == content(url)
