from streamcheck.capture.server_profiles import SGLANG, VLLM
from streamcheck.model.request import Request
from streamcheck.traffic.request_changes import request_changes


def test_the_fields_that_ask_vllm_and_sglang_for_token_ids_are_no_change():
    body = {"messages": [{"role": "user", "content": "Hi"}]}
    old, new = (Request({**body, **server.token_fields["chat"]}) for server in (VLLM, SGLANG))
    assert request_changes(old, new) == []
    assert request_changes(old, new.with_fields(seed=1)) == ["seed was added, as 1"]
