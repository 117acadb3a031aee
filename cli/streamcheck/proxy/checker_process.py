"""The subprocess that looks up the tokens of each finished recording, and runs `check` on it.

It reads pickled `CheckJob`s from standard input, and writes a pickled `CheckOutcome` for each.
"""

import pickle
import sys
from contextlib import suppress
from itertools import chain
from typing import NamedTuple

import httpx
from msgspec.structs import replace
from rich.text import Text

from streamcheck.analysis.report import Report, to_report
from streamcheck.analysis.session import Session
from streamcheck.capture.address import parse_address
from streamcheck.capture.secrets import Secrets
from streamcheck.capture.server import ServedModel, Server
from streamcheck.capture.token_resolver import TokenResolver, token_ids_by_choice
from streamcheck.errors import StreamcheckError
from streamcheck.model.stream import Stream
from streamcheck.model.tokens import TokenTable
from streamcheck.model.wording import count, shorten
from streamcheck.rules import aborted
from streamcheck.sources.loading import Loader
from streamcheck.tokens.verify import NO_TOKEN_TEXT
from streamcheck.views.findings import tally
from streamcheck_parsers.family_table import FamilyTable

_LOOKUP_TIMEOUT_SECONDS = 10


class CheckJob(NamedTuple):
    part_path: str
    """Where the recording is while it is checked. This name ends in `.part`."""
    final_path: str
    """The name that the recording gets afterwards, and by which the outcome refers to it."""
    url: str
    headers: list[tuple[str, str]]
    """The client's request headers. Looking up tokens on the server needs their credentials."""


class CheckOutcome(NamedTuple):
    path: str
    summary: Text
    """The findings in one line, for the proxy's log."""
    faulty: bool
    """Whether the stream has an error or a warning, or could not be checked."""
    tokens: TokenTable
    """The tokens to append to the recording."""
    report: Report | None = None


def not_checked(job: CheckJob, why: str) -> CheckOutcome:
    summary = Text(f"not checked: {shorten(why, 200)}", "yellow")
    return CheckOutcome(job.final_path, summary, faulty=True, tokens=TokenTable())


def main(tokenizer: str | None = None) -> None:
    """Run jobs until standard input is closed, which ends the process with an EOFError."""
    # Anything that a library printed on standard output would corrupt the pickles.
    outcomes, sys.stdout = sys.stdout.buffer, sys.stderr
    session = Session()
    resolvers = _ResolverCache(tokenizer, session.families)
    while True:
        job = pickle.load(sys.stdin.buffer)
        try:
            outcome = _check(job, session, resolvers)
        except StreamcheckError as error:
            outcome = not_checked(job, str(error))
        except Exception as error:
            outcome = not_checked(job, f"streamcheck failed with {error!r}")
        pickle.dump(outcome, outcomes)
        outcomes.flush()


def _check(job: CheckJob, session: Session, resolvers: "_ResolverCache") -> CheckOutcome:
    stream = Loader(session.families).load(job.part_path)
    assert isinstance(stream, Stream)
    stream = replace(stream, source=job.final_path, token_table=resolvers.tokens_of(stream, job))
    analysis = session.analyse(stream)
    result = analysis.result
    failed_rules = dict.fromkeys(f.rule for f in result.findings if f.severity != "note")
    details = [stream.dialect, count(len(stream.chunks), "chunk")]
    if reasons := result.unchecked_text_reasons:
        details.append(str(NO_TOKEN_TEXT) if NO_TOKEN_TEXT in reasons else "text unchecked")
    # A client may also disconnect just after the last event, which is not worth mentioning.
    ended_early = any(finding.rule == aborted.RULE.name for finding in result.findings)
    if ended_early and stream.ending and stream.ending.by == "client":
        details.append(stream.ending.detail)
    rule_names = f": {', '.join(failed_rules)}" if failed_rules else ""
    summary = Text.assemble(tally(result.findings), rule_names, (f" ({', '.join(details)})", "dim"))
    return CheckOutcome(
        path=job.final_path,
        summary=summary,
        faulty=bool(failed_rules),
        tokens=stream.token_table,
        report=to_report(analysis),
    )


class _ResolverCache:
    """Keeps a `TokenResolver` for each model, so that no token is looked up twice."""

    def __init__(self, tokenizer: str | None, families: FamilyTable) -> None:
        self._tokenizer, self._families = tokenizer, families
        self._by_model: dict[str, TokenResolver] = {}

    def tokens_of(self, stream: Stream, job: CheckJob) -> TokenTable:
        """Return the tokens that this stream uses, and all of the model's added tokens."""
        ids = set(chain.from_iterable(token_ids_by_choice(stream.chunks).values()))
        if not ids:
            return TokenTable()
        name = str(stream.request.body.get("model") or stream.model)
        resolver = self._by_model.pop(name, None) or self._new_resolver(name, job)
        resolver.resolve_all(stream.chunks)
        # A resolver that failed is discarded, so that the next stream tries every source again.
        if not resolver.has_unresolved_ids:
            self._by_model[name] = resolver
        known = resolver.table.by_id.values()
        return TokenTable(resolver.table.source, {t.id: t for t in known if t.added or t.id in ids})

    def _new_resolver(self, model_name: str, job: CheckJob) -> TokenResolver:
        headers = {n: v for n, v in job.headers if not n.startswith(("content-", "accept"))}
        secrets = Secrets(headers, httpx.URL(job.url), body={})
        server = Server(parse_address(job.url), headers, _LOOKUP_TIMEOUT_SECONDS, secrets)
        models = []
        with suppress(StreamcheckError):
            models = server.models()
        server.identify(models)
        model = next((each for each in models if each.name == model_name), ServedModel(model_name))
        return TokenResolver(server, model, self._tokenizer, self._families)
