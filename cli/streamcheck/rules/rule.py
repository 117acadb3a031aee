"""What a rule is. Each rule has a file of its own, with its check and its documentation."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import TypedDict, Unpack

from msgspec import Struct

from streamcheck.model.cause import Cause
from streamcheck.model.finding import Channel, Finding, Severity, Skipped
from streamcheck.model.message import Message
from streamcheck.rules.evidence import Evidence, Sender

Results = Iterator[Finding | Skipped]


class _Location(TypedDict, total=False):
    """The optional fields of a `Finding` that a rule can set."""

    channel: Channel | None
    span: tuple[int, int]
    place: str
    cause_chunk: int | None
    traceback: str
    cause: Cause | None
    family: str


class Rule(Struct, frozen=True):
    name: str
    summary: str
    explanation: str
    """Paragraphs of Markdown that also read well as plain text, for `explain` and the docs."""
    check: Callable[[Evidence], Results]
    symptom: str = "the reply is damaged"
    """What the first line of a diagnosis says of its findings."""
    cause: Cause = Cause.PARSER
    """The cause of those of its findings that name none."""
    senders: tuple[Sender, ...] = tuple(Sender)
    """Whose output it applies to. A replayed parser has no transport or usage, for example."""
    needs_whole_stream: bool = False
    """In an excerpt its errors become warnings, as the part left out could explain them."""
    sweep_place: str = "a call"
    """What a sweep calls the location of a finding that has neither a span nor a place."""
    is_about_calls: bool = False
    """Its findings are about tool calls, so advice and exported tests are too."""
    is_about_parser: bool = True
    """False if the server's code around the parser decides it, so that no test is exported."""

    def finding(
        self, severity: Severity, chunk: int, text: Message | str, **location: Unpack[_Location]
    ) -> Finding:
        """Make a finding of this rule. A plain string is for a message that quotes nothing."""
        description = Message(text) if isinstance(text, str) else text
        return Finding(self.name, severity, chunk, description, **location)

    def error(self, chunk: int, text: Message | str, **location: Unpack[_Location]) -> Finding:
        return self.finding("error", chunk, text, **location)

    def warning(self, chunk: int, text: Message | str, **location: Unpack[_Location]) -> Finding:
        return self.finding("warning", chunk, text, **location)

    def note(self, chunk: int, text: Message | str, cause: Cause | None = None) -> Finding:
        """A note gets a diagnosis only if it has a cause."""
        return self.finding("note", chunk, text, cause=cause)

    def skipped(self, reason: Message | str) -> Skipped:
        return Skipped(self.name, Message(reason) if isinstance(reason, str) else reason)


def merge_repeats(findings: Iterable[Finding]) -> Iterator[Finding]:
    """Keep the first of the findings that would read the same, with a count of the others."""
    first: dict[str, Finding] = {}
    counts: Counter[str] = Counter()
    for finding in findings:
        first.setdefault(text := finding.message, finding)
        counts[text] += 1
    for text, finding in first.items():
        more = counts[text] - 1
        yield finding.with_remark(f"and {more:,} more") if more else finding
