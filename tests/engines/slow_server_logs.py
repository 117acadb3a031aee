"""The real servers' logs give the same replies and faults as the streams that they sent."""

import httpx
import pytest

from tests.rig.engines import BOTH_PARSERS, serving
from tests.rig.gguf_servers import serving_llama_cpp
from tests.rig.script import BOTH, SUM, TOOLS
from tests.rig.servers import CACHE
from tests.sources.pasting import calls_of, check_all, faults

pytestmark = pytest.mark.engine


def ask(url, question, **fields):
    body = {"messages": [{"role": "user", "content": question}], "temperature": 0, **fields}
    httpx.post(f"{url}/v1/chat/completions", json=body, timeout=60).raise_for_status()


def test_vllms_log(release):
    with serving(release, *BOTH_PARSERS, "--enable-log-requests", "--enable-log-outputs") as url:
        ask(url, BOTH, stream=True, tools=TOOLS)
        ask(url, BOTH, stream=False, tools=TOOLS)
        ask(url, SUM, stream=True, stop=["STOP"])
    streamed, whole, stopped = check_all(CACHE / f"vllm-{release}.log")[-3:]
    calls = [("get_tide", '{"port": "Vigo"}'), ("get_wind", '{"area": "Biscay"}')]
    for report in (streamed, whole):
        assert (calls_of(report), faults(report), report.not_understood) == (calls, [], 0)
    assert stopped.token_ids == "inferred"
    assert (("lost-text", "error") in faults(stopped)) == (release == "0.20.0")


def test_llama_cpps_log(tmp_path):
    with serving_llama_cpp(tmp_path, "call", "--verbose") as url:
        for stream in (True, False):
            ask(url, "Tide?", stream=stream, tools=TOOLS)
        httpx.get(f"{url}/props")  # A request is logged after its reply has been sent.
    reports = check_all(CACHE / "llama.cpp-call.log")
    assert len(reports) == 2
    for report in reports:
        assert (calls_of(report), faults(report)) == ([("get_tide", '{"port": "Brest"}')], [])
        assert (report.token_ids, report.not_understood) == ("inferred", 0)
