"""Why a finding came about. Findings with one cause make one diagnosis."""

from enum import StrEnum


class Cause(StrEnum):
    """A rule names the cause as far as its own evidence shows it.

    `diagnosis/causes.py` then narrows it down with the steps, the twin and the request's history.
    """

    PARSER = "parser"
    """What was sent differs from what a correct parser makes of the same text."""
    HOLD_BACK = "hold-back"
    SHARED_STEP = "shared-step"
    TEXT_AFTER_CALL = "text-after-call"
    ALL_AS_REASONING = "all-as-reasoning"
    CALL_IN_REASONING = "call-in-reasoning"

    NO_REASONING_PARSER = "no-reasoning-parser"
    NO_TOOL_PARSER = "no-tool-parser"
    WRONG_TOOL_PARSER = "wrong-tool-parser"
    UNPARSED_MARKUP = "unparsed-markup"
    """The content has markup for which no parser is known."""

    MODEL = "model"
    """The tokens show that the model itself wrote the broken or misplaced markup."""
    MODEL_OR_PARSER = "model-or-parser"
    """Only the tokens could tell, and they are not known."""
    CALL_WITHOUT_MARKER = "call-without-marker"
    THINKING_NOT_OFF = "thinking-not-off"

    HISTORY = "history"
    STOP_STRING = "stop-string"
    TOKEN_LIMIT = "token-limit"
    TOOLS_NOT_OFFERED = "tools-not-offered"

    NOT_CONSTRAINED = "not-constrained"
    """The server let the model ignore `tool_choice` or `response_format`."""
    STOP_NOT_APPLIED = "stop-not-applied"
    DECODING = "decoding"
    WIRE = "wire"
    """The events, the calls' IDs or the finish reason break the API's rules."""
    DROPPED_IDS = "dropped-ids"
    SERVER_ERROR = "server-error"
    FILTER = "filter"
    BROKE_OFF = "broke-off"
    INCOMPLETE_COPY = "incomplete-copy"
    """The stream has no end, but that may be because of how it was saved."""

    CLIENT = "client"
    """The client raised an error on output that is valid."""
