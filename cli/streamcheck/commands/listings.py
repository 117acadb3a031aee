"""The `explain`, `parsers` and `samples` commands, which list what streamcheck has built in."""

from typing import Annotated

import typer
from rich.text import Text

from streamcheck.analysis.session import Session
from streamcheck.commands import options
from streamcheck.engines.specs import parse_engine_name
from streamcheck.errors import StreamcheckError
from streamcheck.model.wording import visible
from streamcheck.rules import RULES, find_rule
from streamcheck.sources.samples import SAMPLES
from streamcheck.views.console import Terminal, working
from streamcheck.views.json_lines import show_json
from streamcheck_parsers.family_table import FamilyTable
from streamcheck_parsers.parser_config import NONE, REFERENCE, family_of_parser, why_no_family


def explain(
    rule: Annotated[
        str | None,
        typer.Argument(
            metavar="[RULE]", help="The rule to explain. Leave it out to list all the rules."
        ),
    ] = None,
    output: options.FormatOption = options.Format.TEXT,
) -> None:
    """Explain what a rule checks, and what usually breaks it.

    Example: streamcheck explain marker-leak
    """
    if rule is None:
        _print_list({name: each.summary for name, each in RULES.items()}, output)
        return
    found = find_rule(rule)
    out = Terminal()
    if output is options.Format.JSON:
        show_json(
            out, {"name": found.name, "summary": found.summary, "explanation": found.explanation}
        )
        return
    out.paragraph(Text.assemble((found.name, "bold"), ": ", found.summary))
    for paragraph in found.explanation.split("\n\n"):
        out.line()
        out.print(" ".join(paragraph.split()), width=min(out.width, 100))


def parsers(
    engine: Annotated[
        str | None,
        typer.Option(
            "--engine",
            metavar="ENGINE",
            help="List the parsers of this engine, such as vllm or vllm@VENV, with the family "
            "of each, in place of the built-in ones.",
        ),
    ] = None,
    plugin: options.Plugins = None,
    cached: Annotated[
        bool,
        typer.Option(
            "--cached", help="List the releases that ENGINE@VERSION has installed, with their size."
        ),
    ] = False,
    remove: Annotated[
        list[str] | None,
        typer.Option(
            "--remove",
            metavar="RELEASE",
            help="Delete a cached release, such as vllm@0.20.0. Give vllm for all its releases, "
            "or all for every engine's. Repeatable.",
        ),
    ] = None,
    output: options.FormatOption = options.Format.TEXT,
) -> None:
    """List the names of parsers, or the installed releases of engines.

    The names are for --parser and --server-parser.

    Example: streamcheck parsers

    Example: streamcheck parsers --engine vllm@0.35.0
    """
    if cached or remove:
        from streamcheck.commands.cached_engines import list_cached, remove_cached

        if engine or plugin or (cached and remove):
            raise StreamcheckError("give --cached or --remove alone, with no option but --format")
        if remove:
            remove_cached(remove, output)
        else:
            list_cached(output)
        return
    if engine is None:
        _print_list(_describe_families(Session().families), output)
        return
    with Session(plugin or (), progress=working) as session:
        _, reasoning, tool = session.pool.engine_info(parse_engine_name(engine))
    if not reasoning and not tool:
        raise StreamcheckError(
            f"{engine} has no named parsers: use --parser {engine} with no name after it"
        )
    names_by_role = {"reasoning": reasoning, "tool": tool}
    summaries, out = {}, Terminal()
    for name in sorted({*reasoning, *tool}):
        roles = ", ".join(role for role, names in names_by_role.items() if name in names)
        family = family_of_parser(name, session.families)
        why = None if family else why_no_family(name)
        summaries[name] = roles.ljust(17) + (
            f"family {family.name}" if family else f"no family: {why}"
        )
        if output is options.Format.JSON:
            listed = {"family": family.name if family else None, "why_no_family": why}
            show_json(out, {"name": name, "summary": roles, **listed})
    if output is not options.Format.JSON:
        _print_list(summaries, output)


def samples(output: options.FormatOption = options.Format.TEXT) -> None:
    """List the sample recordings that come with streamcheck.

    A sample's name can be used in place of a FILE, as in: streamcheck replay broken-call

    Example: streamcheck samples
    """
    _print_list(SAMPLES, output)


def _describe_families(families: FamilyTable) -> dict[str, str]:
    """Return, for each family, the models that it covers and the parser configs that read it."""
    summaries = {}
    for family in families:
        reasoning = family.reasoning[0].names[0] if family.reasoning else NONE
        specs = dict.fromkeys(f"{reasoning}+{each.names[0]}" for each in family.calls)
        specs = specs or {f"{reasoning}+{NONE}": None}
        summaries[family.name] = f"{family.title}: {' or '.join(specs)}"
    summaries[REFERENCE] = "The reference parser for whichever family a reply is in"
    summaries[NONE] = "No parser, so everything is content. qwen3+none has no tool parser"
    return summaries


def _print_list(summaries: dict[str, str], output: options.Format) -> None:
    out = Terminal()
    width = max(map(len, summaries)) + 2
    for name, summary in summaries.items():
        if output is options.Format.JSON:
            show_json(out, {"name": name, "summary": summary})
        else:
            out.paragraph(summary, prefix=Text(visible(name).ljust(width), "bold"))
