import json

from streamcheck.judge.evidence import Evidence
from streamcheck.judge.truth import json_object, parse_arguments
from streamcheck.model.wording import quote, shorten
from streamcheck.rules.rule import Hit, Rule, Verdicts


def check(evidence: Evidence) -> Verdicts:
    reply, account = evidence.reply, evidence.account
    for call in reply.calls:
        text, name = call.arguments.text, shorten(call.name) or "a nameless call"
        problem, at = _problem(text)
        made = account.generated_as(call) if account else None
        was_whole = made.closed if made else call is not reply.calls[-1]
        if not problem or not reply.finished or (evidence.cut and not was_whole):
            continue
        if not text.strip():
            # Some servers send nothing for a tool without parameters, and most clients cope.
            lost = made is not None and json_object(made.arguments) != {}
            yield Hit(
                "error" if lost else "warning",
                call.chunk,
                f"{name} has no arguments, not even {{}}",
            )
            continue
        chunk = call.arguments.chunk_at(min(at, len(text) - 1))
        message = f"the arguments of {name} {problem}: {shorten(text)}"
        cause = None
        if account and made and made.well_formed:
            cause = evidence.cause(made.end - 1, made.end)
        elif account and made and account.generation.stop and not made.complete:
            message += f" (stop {quote(account.generation.stop.text)} cut them)"
        elif reply.finish_reason == "content_filter":
            message += " (a refusal or a filter ended the reply)"
        elif made:
            message += " (the model wrote them so)"
        yield Hit("error", chunk, message, cause)


def _problem(text: str) -> tuple[str, int]:
    """Say what keeps the text from being one JSON object, and at which offset."""
    try:
        value = parse_arguments(text)
    except json.JSONDecodeError as error:
        if error.msg == "Extra data":
            return f"have {quote(text[error.pos :])} after their end", error.pos
        if error.pos >= len(text.rstrip()) or error.msg.startswith("Unterminated"):
            return "stop short", len(text)
        return f"are not JSON from {quote(text[error.pos : error.pos + 12])} on", error.pos
    except ValueError as error:
        return f"cannot be read ({error})", 0
    return ("", 0) if isinstance(value, dict) else ("are not an object", 0)


RULE = Rule(
    "invalid-arguments",
    "A call's arguments are not one JSON object, and the stream was not cut by length.",
    """\
An error: the client's `json.loads` will raise. The chunk is the one that holds the first bad
character, or the last fragment if the arguments stop short. With token IDs, the message says when
the model itself or a stop string is to blame and not the parser.

Empty arguments are a warning, unless the tokens show that there were some.""",
    check,
)
