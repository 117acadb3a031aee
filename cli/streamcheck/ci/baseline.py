"""The file of known findings, with which `check` and `doctor` fail only on other ones.

The traffic is new on each run: other files, other words, other chunks. So a finding is known by
what stays the same for one fault of a server, which is its rule, its cause, and where it strikes.
No message is saved, since those quote private text and are reworded between releases.
"""

import hashlib
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from streamcheck.errors import StreamcheckError
from streamcheck.model.diagnosis import Diagnosis
from streamcheck.model.finding import SEVERITIES, Finding, Severity
from streamcheck.model.wording import count, shorten
from streamcheck.sources.files import read_utf8, write_new

_VERSION = 1
_LETTERS_OF_ERROR = 40
"""Only the start of a server's message is the same each time. The rest has IDs and sizes."""


class KnownFinding(Struct, frozen=True, order=True, omit_defaults=True):
    rule: str
    severity: Severity
    cause: str = ""
    channel: str = ""
    subject: str = ""
    """The marker or the tool that it is about, or a hash of the server's error message."""
    model: str = ""
    probe: str = ""

    def describe(self) -> str:
        where = filter(None, (self.channel, self.subject, self.cause, self.model, self.probe))
        return f"{self.rule} ({', '.join(map(shorten, where))})".removesuffix(" ()")


class _BaselineFile(Struct):
    version: int
    command: str
    findings: list[KnownFinding]


def identify(
    findings: Sequence[Finding], diagnoses: Sequence[Diagnosis], *, model: str = "", probe: str = ""
) -> list[KnownFinding]:
    """Return the entry that each finding would have in a baseline."""
    causes = {n: diagnosis.kind for diagnosis in diagnoses for n in diagnosis.findings}
    return [
        KnownFinding(
            f.rule, f.severity, causes.get(n, ""), f.channel or "", _subject(f), model, probe
        )
        for n, f in enumerate(findings)
    ]


def _subject(finding: Finding) -> str:
    quoted = dict(finding.description.quoted)
    if error := quoted.get("error"):
        letters = "".join(filter(str.isalpha, str(error)))[:_LETTERS_OF_ERROR]
        return f"error {hashlib.sha256(letters.encode()).hexdigest()[:8]}"
    return shorten(str(quoted.get("marker") or quoted.get("name") or ""))


class Baseline:
    """A baseline that may be still to save. With no path, nothing is known."""

    def __init__(self, path: Path | None, command: str) -> None:
        """A broken file is refused now, and not after the work."""
        self.path, self._command = path, command
        self._is_new = bool(path and not os.path.lexists(path))
        self._entries = self._read(path) if path and not self._is_new else set()
        if path and self._is_new and not os.path.isdir(path.parent):  # noqa: PTH112
            raise StreamcheckError(f"cannot write {path}: make its folder first")

    def knows(self, found: KnownFinding) -> bool:
        """A fault that has become less severe is still known. One that is worse is not."""
        at_least_as_severe = SEVERITIES[: SEVERITIES.index(found.severity) + 1]
        return any(replace(found, severity=each) in self._entries for each in at_least_as_severe)

    def settle(self, found: Iterable[KnownFinding], *, is_whole_run: bool) -> list[str]:
        """Save these findings if the file is new. Return the lines to show to the user."""
        if not self.path:
            return []
        distinct = sorted(set(found))
        if self._is_new and not is_whole_run:
            return [f"{self.path} was not written, as the run was incomplete: fix that, and rerun"]
        if self._is_new:
            content = msgspec.json.encode(_BaselineFile(_VERSION, self._command, distinct))
            write_new(self.path, msgspec.json.format(content).decode() + "\n", force=False)
            self._entries = set(distinct)
            return [f"saved {count(len(distinct), 'known fault')} in {self.path}"]
        new = [each for each in distinct if not self.knows(each)]
        lines = [f"{count(len(distinct) - len(new), 'known fault')}, {len(new) or 'none'} new"]
        lines += [f"new: {each.describe()}" for each in new]
        seen = {replace(each, severity=s) for each in distinct for s in SEVERITIES}
        gone = sorted(self._entries - seen) if is_whole_run else []
        return [*lines, *(f"not seen this time: {each.describe()}" for each in gone)]

    def _read(self, path: Path) -> set[KnownFinding]:
        try:
            saved = msgspec.json.decode(read_utf8(str(path)), type=_BaselineFile)
        except (ValueError, RecursionError) as error:
            raise StreamcheckError(
                f"{path} is not a baseline of {self._command}: {error}. To save a new one, give "
                "another name"
            ) from error
        if saved.version > _VERSION:
            raise StreamcheckError(f"{path} is from a later release: upgrade streamcheck")
        if saved.command != self._command:
            raise StreamcheckError(
                f"{path} is a baseline of {shorten(saved.command)}: give another name"
            )
        return set(saved.findings)
