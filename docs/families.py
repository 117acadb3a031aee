"""Sweeps an engine's parser for each family, and writes the table in families.md.

`uv run python -m docs.families vllm@0.35.0` prints every fault as it goes.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

import streamcheck
from streamcheck.engines.pool import Pool
from streamcheck.sources.scenarios import scenario_setups, scenarios_of
from streamcheck.sweeping.publish import publish_sweep
from streamcheck.sweeping.search import sweep_stream
from streamcheck_parsers.setups import Setup

PAGE = Path(__file__).with_suffix(".md")
HEAD = """\
| Models | Scenarios | Parsers | Arguments | Wrong token by token | With several tokens a step \
| With a stop string | When cut |
|---|---|---|---|---|---|---|---|
"""
SYNTAXES = {"Json": "JSON", "JsonWithName": "JSON", "Tagged": "tagged", "Pythonic": "pythonic"}


def findings(pool: Pool, engine: str, setup: Setup) -> Iterator[str]:
    [candidate] = pool.candidates([f"{engine}:{setup.name}"])
    found: dict[str, dict[str, None]] = {
        "always": {},
        "shared-step": {},
        "hold-back": {},
        "cut": {},
    }
    for name in scenarios_of(setup):
        try:
            report = publish_sweep(sweep_stream(streamcheck.load(name), candidate), [])
        except streamcheck.StreamcheckError as error:
            if "real vocabulary" not in str(error):
                raise
            yield from ["not run"] * len(found)
            return
        always = any(fault.trigger == "always" for fault in report.faults)
        for fault in report.faults:
            print(
                name, fault.trigger, fault.rule, fault.message, fault.command, sep="\t", flush=True
            )
            if always:  # What else goes wrong with such a reply says nothing new.
                found["always"][name.rpartition("/")[2]] = None
            else:
                found[fault.trigger][fault.rule] = None
    yield from (", ".join(sorted(each)) or "–" for each in found.values())


def main(engine: str) -> None:
    table = HEAD
    with Pool() as pool:
        for name, setup in scenario_setups().items():
            assert setup.family
            syntax = SYNTAXES[type(setup.calls[0].syntax).__name__]
            cells = [setup.family.title, f"`{name}`", f"`{setup.name}`", syntax]
            table += f"| {' | '.join([*cells, *findings(pool, engine, setup)])} |\n"
    page = PAGE.read_text(encoding="utf-8")
    PAGE.write_text(re.sub(r"(?m)^\| Models.*\n(\|.*\n)*", lambda _: table, page), encoding="utf-8")


if __name__ == "__main__":
    main(*sys.argv[1:])
