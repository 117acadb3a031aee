"""The rules, one a file."""

from streamcheck.rules import (
    aborted,
    desync,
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
    stop_string,
    token_count,
    twin_mismatch,
    wrong_arguments,
)

RULES = {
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
        finish_reason,
        stop_string,
        token_count,
        aborted,
        twin_mismatch,
        parser_crash,
        schedule_mismatch,
    )
}
