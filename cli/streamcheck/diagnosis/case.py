"""All that a diagnosis is made from, and the commands that it can suggest for this input."""

import shlex
from collections.abc import Sequence
from functools import cached_property

from msgspec import Struct

from streamcheck.detect.markup import call_format_in
from streamcheck.detect.server import SGLANG, VLLM, ServerSoftware
from streamcheck.diff.desyncs import Desync
from streamcheck.model.finding import Finding
from streamcheck.model.message import Message, message
from streamcheck.model.output import Output
from streamcheck.rules import event_order
from streamcheck.rules.evidence import Evidence
from streamcheck.tokens.verify import may_lack_chunks
from streamcheck_parsers.family import Family
from streamcheck_parsers.formats import CallFormat

NEWEST_RELEASES = {VLLM: "0.35.0", SGLANG: "1.0.1"}
"""The newest releases whose parsers streamcheck is known to replay."""
_LONGEST_COMMAND = 2000


class Case(Struct, frozen=True, dict=True):
    """One choice of one input."""

    evidence: Evidence
    server: ServerSoftware
    source_arguments: Sequence[str]
    """The arguments with which another command opens the same input."""
    parsers_are_given: bool
    """The user or the recording has named the server's parsers, so they are not a guess."""

    @property
    def owner(self) -> Message:
        """The server's name with its version, to stand in front of "parser" or "log"."""
        name, version, is_hosted = self.server
        if not name or is_hosted:
            return Message("the provider's" if is_hosted else "the server's")
        return message(f"{name} $version's", version=version) if version else Message(f"{name}'s")

    @property
    def owner_at_start(self) -> Message:
        """The same, for the start of a sentence. A server's own name keeps its spelling."""
        owner = self.owner
        return Message(owner.template.capitalize()) if owner.template[:4] == "the " else owner

    @cached_property
    def twin(self) -> Output | None:
        """The non-streamed reply to the same request."""
        stream, choice = self.evidence.stream, self.evidence.output.choice
        choices = stream.twin.choices if stream and stream.twin else ()
        deltas = [sent for sent in choices if sent.choice == choice]
        return Output(choice, deltas) if deltas else None

    @property
    def may_have_gateway(self) -> bool:
        """The chunks have an engine's token IDs, but lack what that engine sends with them."""
        stream = self.evidence.stream
        is_whole = stream and stream.form == "chunks" and not stream.is_excerpt
        return bool(stream and is_whole and not stream.server_version and may_lack_chunks(stream))

    @property
    def may_hold_text_back(self) -> bool:
        request = self.evidence.request
        is_vllm = self.server.name in (VLLM, None)
        return is_vllm and bool(request.stop_strings) and not request.includes_stop

    def desync_at(self, chunk: int | None) -> Desync | None:
        desyncs = self.evidence.diff.desyncs if self.evidence.diff else ()
        return next((each for each in desyncs if each.chunk == chunk), None)

    def family_of(self, findings: Sequence[Finding]) -> Family | None:
        """Return the family whose markup these findings are about."""
        named = {finding.family for finding in findings}
        own = (family for family in self.evidence.families if family.name in named)
        return next(own, self.evidence.config.family)

    def call_format(self, family: Family | None) -> CallFormat | None:
        """Return the format in which the model wrote its calls."""
        if not (family and family.calls):
            return None
        steps, output = self.evidence.steps, self.evidence.output
        text = steps.generation.text if steps else output.reasoning + output.content
        return call_format_in(family, text) or family.calls[0]

    def command(self, name: str, *options: str) -> Message:
        """Return a command on this input. It is a quotation, since it has the file's name."""
        words = ["streamcheck", name, *self.source_arguments, *options]
        return message("$command", _LONGEST_COMMAND, command=shlex.join(words))

    def capture_again(self, *options: str, url: str = "URL") -> Message:
        """Return the command that sends the same request again, and records the token IDs."""
        stream = self.evidence.stream
        request = self.source_arguments[0] if stream and stream.is_recording else "REQUEST.json"
        words = ["streamcheck", "capture", "--request", request, "--url", url, *options]
        return message("$command", _LONGEST_COMMAND, command=shlex.join(words))


def is_about_final_event(finding: Finding) -> bool:
    """Say whether it shows that an event which repeats the reply disagrees with the deltas.

    Only a decoder can see that, and it quotes the event's name as `$event`.
    """
    return finding.rule != event_order.RULE.name and "event" in dict(finding.description.quoted)
