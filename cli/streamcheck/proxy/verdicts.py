"""Gives a whole recording its token bytes and its verdict, in the judge's process."""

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
from streamcheck.capture.server import Model, Server
from streamcheck.capture.token_resolver import TokenResolver, token_ids
from streamcheck.errors import StreamcheckError
from streamcheck.model.stream import Stream
from streamcheck.model.tokens import TokenTable
from streamcheck.model.wording import count, shorten
from streamcheck.rules import aborted
from streamcheck.sources.loading import Loader
from streamcheck.tokens.verify import NO_TOKEN_TEXT
from streamcheck.views.findings import tally
from streamcheck_parsers.family_table import FamilyTable

_SIDE_SECONDS = 10


class Case(NamedTuple):
    file: str
    source: str
    """The name that the file will have."""
    url: str
    headers: list[tuple[str, str]]
    """The client's, since looking tokens up takes its credentials."""


class Verdict(NamedTuple):
    source: str
    words: Text
    faulty: bool
    """It has an error or a warning, or it could not be judged."""
    tokens: TokenTable
    report: Report | None = None


def unjudged(case: Case, why: str) -> Verdict:
    words = Text(f"not judged: {shorten(why, 200)}", "yellow")
    return Verdict(case.source, words, True, TokenTable())


def serve(tokenizer: str | None = None) -> None:
    """Answer each case on standard input, until its end raises EOFError."""
    answers, sys.stdout = sys.stdout.buffer, sys.stderr
    session = Session()
    resolvers = _Resolvers(tokenizer, session.families)
    while True:
        case = pickle.load(sys.stdin.buffer)
        try:
            verdict = _judge(case, session, resolvers)
        except StreamcheckError as error:
            verdict = unjudged(case, str(error))
        except Exception as error:
            verdict = unjudged(case, f"streamcheck failed with {error!r}")
        pickle.dump(verdict, answers)
        answers.flush()


def _judge(case: Case, session: Session, resolvers: "_Resolvers") -> Verdict:
    stream = Loader(session.families).load(case.file)
    assert isinstance(stream, Stream)
    stream = replace(stream, source=case.source, tokens=resolvers.tokens_of(stream, case))
    analysis = session.analyse(stream)
    result = analysis.result
    faults = dict.fromkeys(f.rule for f in result.findings if f.severity != "note")
    facts = [stream.dialect, count(len(stream.chunks), "chunk")]
    if reasons := result.unchecked_text_reasons:
        facts.append(str(NO_TOKEN_TEXT) if NO_TOKEN_TEXT in reasons else "text unchecked")
    # Clients also leave on the last event, before the server has closed.
    cut = any(finding.rule == aborted.RULE.name for finding in result.findings)
    if cut and stream.ending and stream.ending.by == "client":
        facts.append(stream.ending.detail)
    rules = f": {', '.join(faults)}" if faults else ""
    words = Text.assemble(tally(result.findings), rules, (f" ({', '.join(facts)})", "dim"))
    return Verdict(case.source, words, bool(faults), stream.tokens, to_report(analysis))


class _Resolvers:
    """One for each model, so that a token is looked up once."""

    def __init__(self, tokenizer: str | None, families: FamilyTable) -> None:
        self._tokenizer, self._families = tokenizer, families
        self._by_model: dict[str, TokenResolver] = {}

    def tokens_of(self, stream: Stream, case: Case) -> TokenTable:
        ids = set(chain.from_iterable(token_ids(stream.chunks).values()))
        if not ids:
            return TokenTable()
        name = str(stream.request.body.get("model") or stream.model)
        resolver = self._by_model.pop(name, None) or self._new(name, case)
        resolver.finish(stream.chunks)
        if not resolver.missing:  # Otherwise the next stream tries afresh.
            self._by_model[name] = resolver
        known = resolver.table.by_id.values()
        return TokenTable(resolver.table.source, {t.id: t for t in known if t.added or t.id in ids})

    def _new(self, name: str, case: Case) -> TokenResolver:
        headers = {n: v for n, v in case.headers if not n.startswith(("content-", "accept"))}
        secrets = Secrets(headers, httpx.URL(case.url), {})
        server = Server(parse_address(case.url), headers, _SIDE_SECONDS, secrets)
        models = []
        with suppress(StreamcheckError):
            models = server.models()
        server.identify(models)
        model = next((model for model in models if model.name == name), Model(name))
        return TokenResolver(server, model, self._tokenizer, self._families)
