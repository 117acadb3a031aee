"""Two real agent frameworks through the proxy and vLLM, and `diff` across LiteLLM's gateway.

Run them with `uv run pytest -m engine tests/engines/slow_traffic.py`.
"""

import json
from itertools import cycle, islice

import pytest

from tests.proxying import proxying
from tests.rig.agents import agent_model, converse
from tests.rig.engines import BOTH_PARSERS, serving
from tests.rig.gateway import KEY, serving_litellm
from tests.rig.script import BOTH, HURRY, JAPANESE, MENTION, SUM, TIDE

pytestmark = pytest.mark.engine

FRAMEWORKS = ("pydantic-ai", "langchain")
THREE_TURNS = [(SUM, TIDE), (BOTH, JAPANESE), (HURRY, MENTION)]
"""A question that needs a tool takes two turns."""
HEALTHY = [(name, [(each, None) for each in asked]) for asked in THREE_TURNS for name in FRAMEWORKS]


@pytest.fixture(scope="module")
def url():
    with serving("0.35.0", *BOTH_PARSERS, folder=agent_model()) as address:
        yield address


def test_the_broken_turn_is_found_among_300(cli, url, tmp_path):
    conversations = list(islice(cycle(HEALTHY), 99))
    conversations.insert(61, ("pydantic-ai", [(SUM, None), (TIDE, "Question:")]))
    with proxying(url, tmp_path / "streams", "--token-ids") as proxy:
        assert list(converse(proxy.url.removesuffix("/v1"), conversations)) == [61]
        assert len(proxy.stop()) >= 300
    done = cli("check", "streams", COLUMNS="80")
    lines = done.stdout.splitlines()
    assert (done.returncode, len(lines) <= 23, max(map(len, lines)) <= 80) == (1, True, True)
    assert lines[0].startswith("✗ streams/")
    assert " turn 2/" in lines[0]
    assert "100 conversations, 1 with a fault" in done.stdout
    assert "altered-history" not in done.stdout


def test_diff_across_litellm(cli, url, tmp_path):
    aliases = {"plain": {}, "merged": {"merge_reasoning_content_in_choices": True}}
    with (
        proxying(url, tmp_path / "behind", "--token-ids") as behind,
        serving_litellm(
            tmp_path, behind.url.removesuffix("/v1"), agent_model().name, **aliases
        ) as gateway,
    ):
        for alias in aliases:
            with proxying(gateway, tmp_path / alias) as front:
                converse(front.url.removesuffix("/v1"), HEALTHY, alias, KEY)
                assert len(front.stop()) == 18
        behind.stop()

    def pairs(alias):
        done = cli("diff", "behind", alias, "--format", "json")
        reports = map(json.loads, done.stdout.splitlines())
        return done.returncode, [each for each in reports if each["old"] and each["new"]]

    code, plain = pairs("plain")
    assert (code, [(each["same_response"], each["changes"]) for each in plain]) == (
        0,
        [(True, [])] * 18,
    )
    code, merged = pairs("merged")
    assert (code, len(merged)) == (1, 18)
    for each in merged:
        moved = [
            c for c in each["changes"] if "reasoning was moved into the content" in c["message"]
        ]
        assert [change["layer"] for change in moved] == ["gateway"], each


def test_conversations_link_in_the_other_apis(cli, url, tmp_path):
    apis = ("pydantic-ai/responses", "pydantic-ai/messages")
    with proxying(url, tmp_path / "streams") as proxy:
        converse(
            proxy.url.removesuffix("/v1"), [(api, [(BOTH, None), (SUM, None)]) for api in apis]
        )
        proxy.stop()
    reports = list(map(json.loads, cli("check", "streams", "--format", "json").stdout.splitlines()))
    turns = sorted((each["dialect"], each["conversation"]["turn"]) for each in reports)
    assert turns == [(api, turn) for api in ("messages", "responses") for turn in (1, 2, 3)]
    assert len({each["conversation"]["first"] for each in reports}) == 2
    assert "altered-history" not in {f["rule"] for each in reports for f in each["findings"]}


def test_diff_of_two_releases(cli, url, tmp_path):
    """With a stop string, 0.20.0 damages the reasoning of a plain answer, and 0.35.0 does not."""
    with proxying(url, tmp_path / "new", "--token-ids") as proxy:
        converse(proxy.url.removesuffix("/v1"), [("langchain", [(TIDE, None), (SUM, "STOP")])])
        proxy.stop()
    with serving("0.20.0", *BOTH_PARSERS, folder=agent_model()) as older:
        assert cli("capture", "--request", "new", "--url", older, "-o", "old").returncode == 0
    done = cli("diff", "old", "new", "--format", "json")
    reports = list(map(json.loads, done.stdout.splitlines()))
    assert [each["generation"] for each in reports] == ["same"] * 3
    changes = [{(c["change"], c["layer"]) for c in each["changes"]} for each in reports]
    assert (changes, done.returncode) == ([set(), set(), {("fixed", "parser")}], 0)
