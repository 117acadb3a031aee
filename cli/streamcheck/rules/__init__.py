"""The rules: `Evidence` about one choice goes in, and findings come out. No I/O.

Each rule is one file, with its check, its properties and the text that `explain` and the docs show.
Most rules read the `ReplyDiff` in the evidence. If there is none, because the tokens are not known,
they report that they were skipped and check what they can from the text alone.

`running.py` runs the rules, and collects their findings in a `CheckResult`.
"""

from collections.abc import Iterable

from streamcheck.errors import StreamcheckError
from streamcheck.rules import (
    aborted,
    altered_history,
    bad_encoding,
    call_identity,
    compat,
    desync,
    event_order,
    extra_text,
    finish_reason,
    invalid_arguments,
    invalid_output,
    lost_call,
    lost_text,
    marker_leak,
    misrouted_text,
    not_separated,
    parser_crash,
    schedule_mismatch,
    stall,
    stop_string,
    token_count,
    twin_mismatch,
    wrong_arguments,
)
from streamcheck.rules.rule import Rule
from streamcheck_parsers.names import suggest

RULES: dict[str, Rule] = {
    module.RULE.name: module.RULE
    for module in (
        desync,
        marker_leak,
        not_separated,
        lost_text,
        extra_text,
        misrouted_text,
        lost_call,
        invalid_arguments,
        wrong_arguments,
        invalid_output,
        call_identity,
        finish_reason,
        stop_string,
        token_count,
        bad_encoding,
        event_order,
        aborted,
        twin_mismatch,
        altered_history,
        parser_crash,
        schedule_mismatch,
        stall,
        compat,
    )
}


def find_rule(typed: str) -> Rule:
    name = typed.strip().lower().replace("_", "-")
    if name not in RULES:
        raise StreamcheckError(f"unknown rule {name!r}: {suggest(name, RULES)}")
    return RULES[name]


def find_rules(typed: Iterable[str]) -> frozenset[str]:
    """Return the names of the rules in values of `--ignore`, each of which may list several."""
    return frozenset(find_rule(name).name for each in typed for name in each.split(","))
