"""The rule for an exception in a replayed parser."""

from streamcheck.model.message import message
from streamcheck.rules.evidence import Evidence, Sender
from streamcheck.rules.rule import Results, Rule


def check(evidence: Evidence) -> Results:
    if evidence.output.crash:
        chunk, crash = evidence.output.crash
        text = message("the parser raised $error", 300, error=crash.summary)
        yield RULE.error(chunk, text, place=crash.exception_type, traceback=crash.traceback)


RULE = Rule(
    "parser-crash",
    "A replayed parser raised an exception.",
    """\
It is an error, at the chunk whose step the parser was given, and it comes with the traceback. A
server would end the stream there with an error event. So later steps are not replayed, and their
text does not count as lost. `replay --trace CHUNK` shows the parser's state, and the lines that it
ran in that step.""",
    check,
    senders=(Sender.PARSER,),
)
