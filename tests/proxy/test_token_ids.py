"""What `--token-ids` adds to a request, and what the client sees of the answer."""

import json

import aiohttp
import pytest

import streamcheck
from streamcheck.proxy.added_ids import AddedIdsFilter
from tests.processes import eventually
from tests.proxying import CHAT, REQUEST, content_chunk, recorded_bytes, streamed
from tests.streams import sse

HI = content_chunk("Hi", "stop")
QUOTED = sse({"choices": [{"delta": {"content": '{"prompt_token_ids":[1], "sglext": {}}'}}]})


@pytest.mark.parametrize(
    ("sent", "received"),
    [
        (b'data: {"a":1,"prompt_token_ids":[1,2]}\n\n', b'data: {"a":1}\n\n'),
        (b'data: {"prompt_token_ids": [1, 2],"a":1}\r\n\r\n', b'data: {"a":1}\r\n\r\n'),
        (
            b'data: {"choices":[{"text":"a","prompt_token_ids":[1],"token_ids":[2]}]}',
            b'data: {"choices":[{"text":"a","token_ids":[2]}]}',
        ),
        (b'data: {"choices":[],"sglext":{"input_ids":[1],"output_ids":[[2]]}}\n\n', b"\n"),
        (
            b'data: {"choices":[],"sglext":{"input_ids":[1],"routed_experts":"e"}}\n\n',
            b'data: {"choices":[],"sglext":{"routed_experts":"e"}}\n\n',
        ),
        (QUOTED, QUOTED),
    ],
)
@pytest.mark.parametrize("read_size", [1, 1000])
def test_only_the_long_lists_of_ids_are_removed(sent, received, read_size):
    ids_filter = AddedIdsFilter()
    reads = [sent[at : at + read_size] for at in range(0, len(sent), read_size)]
    assert b"".join(map(ids_filter.feed, reads)) + ids_filter.flush() == received


async def test_aiohttp_reads_the_stream_of_a_long_prompt(start, upstream, client):
    role = {"choices": [{"delta": {"role": "assistant"}}]}
    first = sse(role | {"prompt_token_ids": list(range(200_000))})
    upstream.answer, proxy = lambda *_: streamed(first, HI), start("--token-ids")
    async with (
        aiohttp.ClientSession() as session,
        session.post(proxy.url + CHAT, json=REQUEST) as response,
    ):
        assert b"".join([line async for line in response.content]) == sse(role) + HI
    asks_itself = REQUEST | {"return_token_ids": True}
    assert client.post(proxy.url + CHAT, json=asks_itself).content == first + HI
    assert [recorded_bytes(path) for path in proxy.stop()] == [first + HI] * 2


def test_dynamos_prompt_ids_are_recorded_and_kept_from_the_client(start, server, client):
    def last_event(**nvext):
        return sse({"choices": [{"delta": {}, "finish_reason": "stop"}], "nvext": nvext})

    sent = last_event(completion_token_ids=[7], prompt_token_ids=[1, 2])
    server.routes = {
        "/v1/models": (200, {"data": [{"id": "mock", "owned_by": "nvidia"}]}),
        "/openapi.json": (200, {"info": {"title": "NVIDIA Dynamo", "version": "1.6.1"}}),
        CHAT: (200, sent, "text/event-stream"),
    }
    proxy = start("--token-ids", url=server.url)
    assert eventually(
        lambda: client.post(proxy.url + CHAT, json=REQUEST) and "nvext" in server.chat_bodies()[-1]
    )
    received = client.post(proxy.url + CHAT, json=REQUEST).content
    assert received == last_event(completion_token_ids=[7])
    assert recorded_bytes(proxy.stop()[-1]) == sent


def test_only_the_clients_own_field_is_reported_as_ignored(start, upstream, client):
    upstream.answer, proxy = lambda *_: streamed(HI), start("--token-ids")
    for body in (REQUEST, REQUEST | {"return_token_ids": True}):
        client.post(proxy.url + CHAT, json=body)
    messages = [str(streamcheck.check(path).findings) for path in proxy.stop()]
    assert ["ignored return_token_ids" in each for each in messages] == [False, True]
    assert sum("the server sent no tokens" in line for line in proxy.stdout_lines) == 1


@pytest.mark.parametrize(
    ("routes", "added", "name"),
    [
        (
            {
                "/v1/models": {"data": [{"id": "mock", "owned_by": "llamacpp"}]},
                "/props": {"build_info": "b1"},
            },
            {"n_probs": 1},
            "llama.cpp b1",
        ),
        ({"/version": {}, "/api/version": {"version": "0.1"}}, {"logprobs": True}, "Ollama 0.1"),
    ],
)
def test_each_server_is_asked_in_its_own_way(start, server, client, routes, added, name):
    server.routes = {path: (200, body) for path, body in routes.items()}
    proxy = start("--token-ids", url=server.url)
    # A busy machine may miss the server's name for the first request.
    assert eventually(
        lambda: (
            client.post(proxy.url + CHAT, json=REQUEST).is_success
            and server.chat_bodies()[-1] == REQUEST | added
        )
    )
    client.post(proxy.url + CHAT, json=REQUEST | {"logprobs": 5})
    assert server.chat_bodies()[-1] == REQUEST | {"logprobs": 5}
    assert streamcheck.load(proxy.stop()[-1]).server_version == name


def test_a_request_that_the_field_would_harm_is_left_alone(start, upstream, client):
    upstream.answer, proxy = lambda *_: streamed(HI), start("--token-ids")
    sent = [
        ("/v1/completions", {"prompt": "a", "stream": True, "echo": True}),
        (CHAT, REQUEST | {"stream": False}),
        (CHAT, REQUEST | {"return_token_ids": False}),
        ("/v1/messages", REQUEST),
        ("/v1/messages", REQUEST),
    ]
    for path, body in sent:
        client.post(proxy.url + path, json=body)
    assert [json.loads(body) for _, body in upstream.requests] == [body for _, body in sent]
    proxy.stop()
    assert proxy.stderr.count("no way to ask this server for tokens in the messages API") == 1


def test_a_restarted_server_is_recorded_with_its_new_version(start, server, client):
    def last_version():
        client.post(proxy.url + CHAT, json=REQUEST)
        name = proxy.process.stdout.readline().split()[0]
        return streamcheck.load(proxy.folder / name).server_version

    proxy = start(url=server.url)
    assert eventually(lambda: last_version() == "9.9")
    server.routes["/version"] = 200, {"version": "10.0"}
    assert eventually(lambda: last_version() == "10.0")
