"""Sweeps an engine's parser for each family, and writes the table in families.md.

`uv run python -m docs.families vllm@0.35.0` prints every fault as it goes.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

import streamcheck
from streamcheck.analysis.session import Session
from streamcheck.sources.scenarios import scenario_configs, scenarios_of
from streamcheck.sweeping.report import to_sweep_report
from streamcheck.sweeping.search import sweep_input
from streamcheck_parsers.parser_config import ParserConfig

PAGE = Path(__file__).with_suffix(".md")
HEAD = """\
| Models | Scenarios | Parsers | Arguments | Wrong token by token | With several tokens a step \
| With a stop string | When cut |
|---|---|---|---|---|---|---|---|
"""
SYNTAXES = {"Json": "JSON", "JsonWithName": "JSON", "Tagged": "tagged", "Pythonic": "pythonic"}


def findings(session: Session, engine: str, config: ParserConfig) -> Iterator[str]:
    [parser] = session.parsers([f"{engine}:{config.name}"])
    found: dict[str, dict[str, None]] = {
        "always": {},
        "shared-step": {},
        "hold-back": {},
        "cut": {},
    }
    for name in scenarios_of(config, session.families):
        try:
            report = to_sweep_report(
                sweep_input(streamcheck.load(name), parser, session.families), []
            )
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
    with Session() as session:
        for name, config in scenario_configs(session.families).items():
            assert config.family
            syntax = SYNTAXES[type(config.calls[0].syntax).__name__]
            cells = [config.family.title, f"`{name}`", f"`{config.name}`", syntax]
            table += f"| {' | '.join([*cells, *findings(session, engine, config)])} |\n"
    page = PAGE.read_text(encoding="utf-8")
    PAGE.write_text(re.sub(r"(?m)^\| Models.*\n(\|.*\n)*", lambda _: table, page), encoding="utf-8")


if __name__ == "__main__":
    main(*sys.argv[1:])
