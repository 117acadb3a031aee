"""Sweeps an engine's parsers on the most used families, and rewrites the table in families.md.

Run it as `uv run python -m docs.families vllm@0.35.0`. It also prints each fault that it finds.
"""

import re
import sys
from pathlib import Path

import streamcheck
from streamcheck.analysis.session import Session
from streamcheck.families.catalogue import MOST_USED
from streamcheck.sources.scenarios import scenario_configs, scenarios_of
from streamcheck.sweeping.report import to_sweep_report
from streamcheck.sweeping.search import sweep_input
from streamcheck_parsers.parser_config import ParserConfig
from tests.rig.family_models import family_model

REAL_VOCABULARIES = ("openai_gptoss", "gemma4", "mistral")
"""The sets of scenarios for which the test rig has a real tokenizer that transformers loads."""
PAGE = Path(__file__).with_suffix(".md")
TABLE_HEADER = """\
| Models | Scenarios | Parsers | Arguments | Scenarios that fail at one token a step \
| Errors with several tokens a step | Errors with a stop string | Errors with a token limit |
|---|---|---|---|---|---|---|---|
"""
TRIGGERS = ("always", "shared-step", "hold-back", "cut")
"""The trigger for each of the table's last four columns."""
SYNTAX_NAMES = {"Json": "JSON", "JsonWithName": "JSON", "Tagged": "tagged", "Pythonic": "pythonic"}
"""The word in the Arguments column for each class of argument syntax."""


def fault_cells(
    session: Session, engine: str, config: ParserConfig, tokenizer: str | None
) -> list[str]:
    """Sweep the config's scenarios, and return the last four cells of its row."""
    [parser] = session.parsers([f"{engine}:{config.name}"])
    names_by_trigger: dict[str, set[str]] = {trigger: set() for trigger in TRIGGERS}
    for name in scenarios_of(config, session.families):
        try:
            scenario = streamcheck.load(name, tokenizer=tokenizer)
            report = to_sweep_report(sweep_input(scenario, parser, session.families), [])
        except streamcheck.StreamcheckError as error:
            if "real vocabulary" not in str(error):
                raise
            return ["not run" for _ in TRIGGERS]
        always_fails = any(fault.trigger == "always" for fault in report.faults)
        for fault in report.faults:
            print(
                name, fault.trigger, fault.rule, fault.message, fault.command, sep="\t", flush=True
            )
            # If a scenario fails even at one token a step, its other faults say nothing new.
            if always_fails:
                mark = "" if report.reply_can_occur else "†"
                names_by_trigger["always"].add(name.rpartition("/")[2] + mark)
            elif report.reply_can_occur:
                names_by_trigger[fault.trigger].add(fault.rule)
    return [", ".join(sorted(names)) or "–" for names in names_by_trigger.values()]


def main(engine: str) -> None:
    table = TABLE_HEADER
    with Session() as session:
        for name, config in scenario_configs(session.families).items():
            if not (config.family and config.family.name in MOST_USED):
                continue
            syntax = SYNTAX_NAMES[type(config.calls[0].syntax).__name__]
            cells = [config.family.title, f"`{name}`", f"`{config.name}`", syntax]
            tokenizer = str(family_model(name)) if name in REAL_VOCABULARIES else None
            cells += fault_cells(session, engine, config, tokenizer)
            table += f"| {' | '.join(cells)} |\n"
    page = PAGE.read_text(encoding="utf-8")
    PAGE.write_text(re.sub(r"(?m)^\| Models.*\n(\|.*\n)*", lambda _: table, page), encoding="utf-8")


if __name__ == "__main__":
    main(*sys.argv[1:])
