"""Chooses the built-in replies that apply to one parser."""

from streamcheck.engines.parser_under_test import ParserUnderTest
from streamcheck.model.intended import IntendedReply
from streamcheck.sources.scenarios import generated_replies, load_scenario, scenarios_of
from streamcheck.sweeping.job import prepare_jobs
from streamcheck_parsers.boundary import Unreplayable
from streamcheck_parsers.family_table import FamilyTable


def scenario_names(
    parser: ParserUnderTest, families: FamilyTable, seed: int = 0, tokenizer: str | None = None
) -> list[str]:
    """Return the fixed scenarios in the parser's format, and then the generated replies."""
    config = parser.declared_config
    generated = [
        name
        for name, reply in generated_replies(config, families, seed).items()
        if _has_parser_for(reply, parser)
        and _server_allows(name, reply, parser, families, tokenizer)
    ]
    return [*scenarios_of(config, families), *generated]


def _has_parser_for(reply: IntendedReply, parser: ParserUnderTest) -> bool:
    """A parser that is off passes its markup on, so varying that markup would test nothing."""
    config = parser.declared_config
    if not (config.family or config.has_no_parser):
        return True
    if reply.calls and not config.calls:
        return False
    return reply.reasoning is None or bool(config.reasoning)


def _server_allows(
    name: str,
    reply: IntendedReply,
    parser: ParserUnderTest,
    families: FamilyTable,
    tokenizer: str | None,
) -> bool:
    """A forced call is tried only in the form that the parser's own server would force."""
    tool_choice, _, form = (reply.request or "").partition("-")
    if tool_choice not in ("named", "required") or not parser.origin:
        return True
    [job] = prepare_jobs(load_scenario(name, tokenizer, families), parser, families)
    # The grammar applies from the first token, unless a reasoning parser holds it off.
    if job.intended and job.intended.reasoning is not None and not parser.declared_config.reasoning:
        return False
    try:
        return parser.runner.forced_call_form(job.context) == (form or "markup")
    except Unreplayable:  # Its server does not give such a reply to the parser at all.
        return False
