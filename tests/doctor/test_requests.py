"""The probes' requests in each API, and the reading of `Retry-After`."""

import json
import time
from email.utils import formatdate

import pytest

from streamcheck.capture import apis
from streamcheck.doctor.bodies import Defaults
from streamcheck.doctor.pacing import seconds_to_wait
from streamcheck.doctor.probes import PROBES
from streamcheck.doctor.translation import NoSuchField
from streamcheck.model.request import Request
from streamcheck.wire import DIALECTS

BY_NAME = {probe.name: probe for probe in PROBES}
WITHOUT_TOOLS = {"answer", "wide-characters", "stop-string", "twin"}
SENT = {
    "responses": (apis.RESPONSES, {*BY_NAME} - {"stop-string", "stop-string-call"}),
    "messages": (apis.MESSAGES, {*BY_NAME}),
    "ollama": (apis.OLLAMA, {*BY_NAME} - {"named-tool", "required-tool"}),
    "generate": (apis.OLLAMA_GENERATE, WITHOUT_TOOLS | {"reasoning-on", "reasoning-off", "json"}),
    "completions": (apis.COMPLETIONS, WITHOUT_TOOLS),
}


def meaning(api, body):
    request = Request(DIALECTS[api.dialect].as_chat(body))
    turns = request.items("messages")
    calls = [call["function"] for turn in turns for call in turn.get("tool_calls", ())]
    return (
        [(turn["role"], turn.get("content") or "") for turn in turns] or [("user", body["prompt"])],
        [json.loads(a) if isinstance(a := call["arguments"], str) else a for call in calls],
        [turn.get("tool_call_id") for turn in turns[1:]],
        request.tools,
        (request.named_tool, request.forces_call, request.stop_strings, request.json_output),
        (request.max_tokens, request.body["temperature"], request.turns_thinking_off),
    )


@pytest.mark.parametrize(("api", "names"), SENT.values(), ids=SENT)
def test_a_probe_means_the_same_in_each_api_or_is_not_sent(api, names):
    for probe in PROBES:
        if probe.name in names:
            in_chat = meaning(apis.CHAT, Defaults(apis.CHAT, 99).body(probe))
            assert meaning(api, Defaults(api, 99).body(probe)) == in_chat, probe.name
        else:
            with pytest.raises(NoSuchField):
                Defaults(api, 99).body(probe)


def test_a_fix_changes_the_apis_own_fields():
    probe, fix = BY_NAME["stop-string"], {"stop": None}
    assert "stop_sequences" not in Defaults(apis.MESSAGES, 99).body(probe, fix)
    options = Defaults(apis.OLLAMA, 99).body(probe, fix)["options"]
    assert options == {"num_predict": 99, "temperature": 0}
    leave_on = {"chat_template_kwargs": None, "reasoning_effort": None}
    assert "think" not in Defaults(apis.OLLAMA, 99).body(BY_NAME["reasoning-off"], leave_on)


def test_no_fix_removes_the_token_limit():
    assert Defaults(apis.CHAT, 99).body(PROBES[0], {"max_tokens": None})["max_tokens"] == 99


def test_retry_after_is_seconds_or_a_date():
    assert [seconds_to_wait(text) for text in ("2", "0.5", "-1", "soon", None)] == [
        *(2, 0.5, 0),
        *(None, None),
    ]
    assert 500 < seconds_to_wait(formatdate(time.time() + 600, usegmt=True)) <= 600
