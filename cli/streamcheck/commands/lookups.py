from typing import Annotated

import typer
from rich.text import Text

from streamcheck.analysis.session import Session
from streamcheck.commands import options
from streamcheck.engines.specs import parse_engine_name
from streamcheck.errors import StreamcheckError
from streamcheck.model.wording import visible
from streamcheck.rules import RULES
from streamcheck.sources.samples import SAMPLES
from streamcheck.views.console import Terminal, working
from streamcheck.views.json_lines import show_json
from streamcheck_parsers.family_table import FamilyTable
from streamcheck_parsers.parser_config import NONE


def explain(
    rule: Annotated[
        str | None, typer.Argument(metavar="[RULE]", help="Without it, all rules are listed.")
    ] = None,
    output: options.FormatOption = options.Format.TEXT,
) -> None:
    """Say what a rule means, and what usually causes it.

    Example: streamcheck explain marker-leak
    """
    if rule is None:
        _list({name: known.summary for name, known in RULES.items()}, output)
        return
    found = options.rule_named(rule)
    out = Terminal()
    if output is options.Format.JSON:
        show_json(
            out, {"name": found.name, "summary": found.summary, "explanation": found.explanation}
        )
        return
    out.say(Text.assemble((found.name, "bold"), ": ", found.summary))
    for paragraph in found.explanation.split("\n\n"):
        out.line()
        out.print(" ".join(paragraph.split()), width=min(out.width, 100))


def parsers(
    engine: Annotated[
        str | None,
        typer.Option("--engine", metavar="ENGINE", help="List an engine's own, as in vllm@VENV."),
    ] = None,
    plugin: options.Plugins = None,
    output: options.FormatOption = options.Format.TEXT,
) -> None:
    """List the names that --parser and --server-parser take.

    Example: streamcheck parsers --engine vllm
    """
    if engine is None:
        _list(_reference_parsers(Session().families), output)
        return
    with Session(plugin or (), progress=working) as session:
        _, reasoning, tool = session.pool.engine_info(parse_engine_name(engine))
    if not reasoning and not tool:
        raise StreamcheckError(
            f"{engine} has no named parsers: --parser {engine} is the whole spec"
        )
    roles = {"reasoning": reasoning, "tool": tool}
    names = sorted({*reasoning, *tool})
    _list({n: ", ".join(role for role, has in roles.items() if n in has) for n in names}, output)


def samples(output: options.FormatOption = options.Format.TEXT) -> None:
    """List the recordings that come with streamcheck.

    Example: streamcheck samples, then streamcheck replay broken-call
    """
    _list(SAMPLES, output)


def _reference_parsers(families: FamilyTable) -> dict[str, str]:
    listed = {}
    for family in families:
        reasoning = family.reasoning[0].names[0] if family.reasoning else NONE
        specs = dict.fromkeys(f"{reasoning}+{form.names[0]}" for form in family.calls)
        listed[family.name] = f"{family.title}: {' or '.join(specs)}"
    return listed | {NONE: "No parser: everything is content. It also fills a role: qwen3+none"}


def _list(summaries: dict[str, str], output: options.Format) -> None:
    out = Terminal()
    width = max(map(len, summaries)) + 2
    for name, summary in summaries.items():
        if output is options.Format.JSON:
            show_json(out, {"name": name, "summary": summary})
        else:
            out.say(summary, prefix=Text(visible(name).ljust(width), "bold"))
