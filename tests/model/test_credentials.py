import json

import pytest

from streamcheck.model.credentials import credentials_in, mask_credentials

KEY = "k3y0123456789abcdefghij"
SCHEMA = {"properties": {"api_key": {"default": "abc", "$ref": "https://a:b@c/?key=d"}}}


def mcp(**fields):
    return {"tools": [{"type": "mcp", "server_label": "tides", **fields}]}


@pytest.mark.parametrize(
    "body",
    [
        {"data_sources": [{"parameters": {"authentication": {"type": "api_key", "key": KEY}}}]},
        {"data_sources": [{"parameters": {"authentication": {"connection_string": KEY}}}]},
        {"fallbacks": [{"model": "m", "api_key": KEY}]},
        {"litellm_params": {"aws_session_token": KEY, "vertex_credentials": KEY}},
        {"aws_access_key_id": KEY, "aws_region_name": "eu-west-3"},
        {"metadata": {"settings": json.dumps({"region": "eu", "api_key": KEY})}},
        {"user_config": {"model_list": [{"litellm_params": {"api_keys": [KEY]}}]}},
        {"extra_headers": {"X-Portkey-Api-Key": KEY, "Content-Type": "application/json"}},
        {"api_base": f"https://{KEY}@llm.example/v1"},
        mcp(headers={"Ocp-Apim-Subscription-Key": KEY}),
        mcp(server_url=f"https://tides.example/mcp?api-version=2025-01-01&region=eu&apiKey={KEY}"),
        mcp(server_url=f"https://tides.example/s/{KEY}/mcp"),
        mcp(server_url=f"https://tides.example/#access_token={KEY}"),
        {"mcp_servers": [{"name": "tides", "authorization_token": KEY}]},
    ],
)
def test_a_credential_is_masked_at_any_depth_and_nothing_beside_it_is(body):
    assert json.dumps(mask_credentials(body)) == json.dumps(body).replace(KEY, "[redacted]")
    assert set(credentials_in(body)) == {KEY}


@pytest.mark.parametrize(
    "body",
    [
        {"extra_headers": {"X-Custom": KEY}},
        mcp(headers=[{"name": "X-Custom", "value": KEY}]),
        mcp(server_url=f"https://tides.example/?code={KEY}"),
        {"credentials": {"id": KEY}},
    ],
)
def test_what_may_be_a_key_is_masked_only_in_its_own_place(body):
    assert json.dumps(mask_credentials(body)) == json.dumps(body).replace(KEY, "[redacted]")
    assert credentials_in(body) == []


def test_a_password_in_a_url_is_also_known_in_its_decoded_form():
    body = {"api_base": "https://ann:p%40ss@llm.example"}
    assert mask_credentials(body) == {"api_base": "https://[redacted]@llm.example"}
    assert set(credentials_in(body)) == {"p%40ss", "p@ss"}


@pytest.mark.parametrize(
    "body",
    [
        {"messages": [{"content": [{"input": {"password": "a"}, "url": "https://a?sig=b"}]}]},
        {"input": [{"output": {"token": "a"}}], "system": "See https://a?key=b"},
        {"tools": [{"function": {"name": "f", "parameters": SCHEMA}}]},
        {"tools": [{"name": "f", "input_schema": SCHEMA, "description": "https://a?key=b"}]},
        {"tools": [{"name": "f", "inputSchema": SCHEMA}]},
        {"metadata": {"user_id": '{"device":"a"}', "note": "{not JSON"}},
        {"functions": [{"name": "f", "parameters": SCHEMA}]},
        {"response_format": {"json_schema": {"schema": SCHEMA}}, "guided_json": SCHEMA},
        {"tools": [{"type": "file_search", "filters": {"key": "author", "value": "Ann"}}]},
        {"prompt_cache_key": "a", "chat_template_kwargs": {"eos_token": "</s>"}},
        {"model": "hf://Qwen/Qwen3-235B-A22B-Instruct-2507", "metadata": {"author": "Ann"}},
    ],
)
def test_the_conversation_the_schemas_and_harmless_fields_are_untouched(body):
    assert mask_credentials(body) == body
    assert credentials_in(body) == []
