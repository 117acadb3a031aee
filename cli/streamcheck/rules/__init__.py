"""The rules, one a file."""

from streamcheck.rules import (
    aborted,
    bad_encoding,
    call_identity,
    compat,
    desync,
    event_order,
    extra_text,
    finish_reason,
    invalid_arguments,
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
from streamcheck.rules.excerpts import sparing_excerpts
from streamcheck.rules.flaws import with_flaws

RULES = {
    module.RULE.name: sparing_excerpts(with_flaws(module.RULE))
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
        call_identity,
        finish_reason,
        stop_string,
        token_count,
        bad_encoding,
        event_order,
        aborted,
        twin_mismatch,
        parser_crash,
        schedule_mismatch,
        stall,
        compat,
    )
}
