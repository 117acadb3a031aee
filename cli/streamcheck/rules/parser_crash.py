from streamcheck.judge.evidence import Evidence
from streamcheck.model.wording import shorten
from streamcheck.rules.rule import Hit, Rule, Verdicts


def check(evidence: Evidence) -> Verdicts:
    if crash := evidence.crash:
        message = f"it raised {shorten(crash.summary, 300)}"
        yield Hit("error", evidence.crash_chunk, message, traceback=crash.traceback)


RULE = Rule(
    "parser-crash",
    "A replayed parser raised an exception.",
    """\
An error, with the traceback, at the chunk whose step the parser was given. A server would end the
stream there with an error event, so later steps are not replayed and their text does not count as
lost. `replay --trace CHUNK` shows the parser's state and the lines that led there.""",
    check,
)
