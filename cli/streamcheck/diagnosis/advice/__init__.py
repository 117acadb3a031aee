"""For each cause, the layer at fault, the explanation and the fixes. One file for each layer."""

from collections.abc import Callable, Sequence

from streamcheck.diagnosis.advice import configs, models, parsers, requests, servers
from streamcheck.diagnosis.advice.common import Advice
from streamcheck.diagnosis.case import Case
from streamcheck.model.cause import Cause
from streamcheck.model.finding import Finding

_ADVICE: dict[Cause, Callable[[Case, Sequence[Finding]], Advice]] = {
    Cause.PARSER: parsers.other_fault,
    Cause.HOLD_BACK: parsers.hold_back,
    Cause.SHARED_STEP: parsers.shared_step,
    Cause.TEXT_AFTER_CALL: parsers.text_after_call,
    Cause.CALL_IN_REASONING: parsers.call_in_reasoning,
    Cause.ALL_AS_REASONING: configs.all_as_reasoning,
    Cause.NO_REASONING_PARSER: configs.no_reasoning_parser,
    Cause.NO_TOOL_PARSER: configs.no_tool_parser,
    Cause.WRONG_TOOL_PARSER: configs.wrong_tool_parser,
    Cause.UNPARSED_MARKUP: configs.unparsed_markup,
    Cause.MODEL: models.wrote_it,
    Cause.MODEL_OR_PARSER: models.model_or_parser,
    Cause.CALL_WITHOUT_MARKER: configs.call_without_marker,
    Cause.THINKING_NOT_OFF: models.thinking_not_off,
    Cause.HISTORY: requests.history,
    Cause.STOP_STRING: requests.stop_string,
    Cause.TOKEN_LIMIT: requests.token_limit,
    Cause.TOOLS_NOT_OFFERED: requests.tools_not_offered,
    Cause.CLIENT: requests.client,
    Cause.NOT_CONSTRAINED: servers.not_constrained,
    Cause.STOP_NOT_APPLIED: servers.stop_not_applied,
    Cause.DECODING: servers.decoding,
    Cause.WIRE: servers.wire,
    Cause.DROPPED_IDS: servers.dropped_ids,
    Cause.SERVER_ERROR: servers.error,
    Cause.FILTER: servers.filtered,
    Cause.BROKE_OFF: servers.broke_off,
    Cause.INCOMPLETE_COPY: servers.incomplete_copy,
}


def advise(cause: Cause, case: Case, findings: Sequence[Finding]) -> Advice:
    return _ADVICE[cause](case, findings)
