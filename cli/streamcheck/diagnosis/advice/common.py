"""The fixes that several causes share."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from streamcheck.detect.server import SGLANG, VLLM
from streamcheck.diagnosis.case import NEWEST_RELEASES, Case
from streamcheck.diagnosis.parser_names import parser_flags
from streamcheck.model.diagnosis import Fix, Layer
from streamcheck.model.finding import Finding
from streamcheck.model.message import Message, message
from streamcheck.model.schedule import Schedule

_FIRST_REPLAYED = "0.20.0"
"""The oldest release of vLLM whose parsers can be replayed."""


class Advice(NamedTuple):
    layer: Layer
    cause: Message
    fixes: Sequence[Fix]


def fix(
    text: str,
    /,
    *,
    request: Mapping[str, object] | None = None,
    flags: Sequence[str] = (),
    what_if: Schedule | None = None,
    **quoted: str | Message,
) -> Fix:
    return Fix(message(text, **quoted), request or {}, tuple(flags), what_if=what_if)


def on_server(case: Case, server: str, sentence: str) -> str:
    """Say which server a sentence is for, if it is not known which one sent the stream."""
    return sentence if case.server.name else f"On {server}, {sentence[0].lower()}{sentence[1:]}"


def report_it(case: Case) -> Fix:
    to_whom = "the provider" if case.server.is_hosted else "the server's maintainers"
    text = f"Send {to_whom} a bug report: $command"
    return fix(text, command=case.command("report", "-o", "bug.md"))


def past_the_gateway(case: Case) -> Fix:
    direct = case.capture_again(url="SERVER")
    return fix("To tell which, send the request past the gateway: $command", command=direct)


def remove_markup() -> Fix:
    return fix("Remove the markup in the client, also before it sends the reply back.")


def without_streaming(case: Case) -> Iterator[Fix]:
    """Advise this only if it has been seen to give another reply, and one that was parsed."""
    twin, output = case.twin, case.evidence.output
    if twin and len(twin.calls) >= len(output.calls) and (twin.reasoning or twin.calls):
        text = (
            'Send "stream": false, which gave another reply. The client then waits for all of it.'
        )
        yield fix(text, request={"stream": False})


def newer_release(case: Case, findings: Sequence[Finding]) -> Iterator[Fix]:
    """Give the command that tries the newest parsers on this reply, or else that of a report."""
    name, version, _ = case.server
    spec = parser_spec(case, findings, NEWEST_RELEASES.get(name or ""))
    if spec and _is_older(version, name or ""):
        text = "See whether a newer release fixes it: $command"
        yield fix(text, command=case.command("replay", "-p", spec))
        if name == VLLM and version and _is_release(version):
            first = _FIRST_REPLAYED if _numbers(version) < _numbers(_FIRST_REPLAYED) else version
            text = "If so, find the first release that does: $command"
            releases = spec.replace("@", f"@{first}..")
            yield fix(text, command=case.command("diff", "-p", releases))
    else:
        yield report_it(case)


def parser_spec(case: Case, findings: Sequence[Finding], version: str | None) -> str | None:
    """Return the `--parser` that fits the model, if this server's parsers can be replayed."""
    name, family = case.server.name, case.family_of(findings)
    if not (family and name in (VLLM, SGLANG)):
        return None
    reasoning = next(iter(family.reasoning), None)
    names = [
        (flags.get(name) or ["none"])[-1]
        for flags in (parser_flags(reasoning, None), parser_flags(None, case.call_format(family)))
    ]
    engine = f"{name.lower()}@{version}" if version and _is_release(version) else name.lower()
    return f"{engine}:{'+'.join(names)}" if names != ["none", "none"] else None


def _numbers(release: str) -> list[int]:
    return [int(part) for part in release.split(".")]


def _is_release(version: str) -> bool:
    return all(part.isdecimal() and len(part) < 5 for part in version.split("."))


def _is_older(version: str | None, name: str) -> bool:
    """A version that is not known, or is not a release, may be older."""
    if not (version and _is_release(version)):
        return True
    return _numbers(version) < _numbers(NEWEST_RELEASES[name])
