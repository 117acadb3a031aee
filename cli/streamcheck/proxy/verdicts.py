"""Gives a whole recording its token bytes and its verdict, in the judge's process."""

import pickle
import sys
from contextlib import suppress
from itertools import chain
from typing import NamedTuple

import httpx
from rich.text import Text

from streamcheck.capture.address import parse_address
from streamcheck.capture.secrets import Secrets
from streamcheck.capture.server import Model, Server
from streamcheck.capture.speller import Speller, token_ids
from streamcheck.engines.specs import recorded_setup
from streamcheck.errors import StreamcheckError
from streamcheck.judge.analysis import analyse
from streamcheck.judge.evidence import NO_BYTES
from streamcheck.judge.publish import publish
from streamcheck.judge.report import Report
from streamcheck.model.stream import Stream
from streamcheck.model.tokens import TokenTable
from streamcheck.model.wording import count, shorten
from streamcheck.sources.loading import load_stream
from streamcheck.views.findings import tally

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
    spellers = _Spellers(tokenizer)
    while True:
        case = pickle.load(sys.stdin.buffer)
        try:
            verdict = _judge(case, spellers)
        except StreamcheckError as error:
            verdict = unjudged(case, str(error))
        except Exception as error:
            verdict = unjudged(case, f"streamcheck failed with {error!r}")
        pickle.dump(verdict, answers)
        answers.flush()


def _judge(case: Case, spellers: "_Spellers") -> Verdict:
    stream = load_stream(case.file)
    stream.source, stream.tokens = case.source, spellers.tokens_of(stream, case)
    report = publish(analyse(stream, recorded_setup(stream)))
    faults = dict.fromkeys(f.rule for f in report.findings if f.severity != "note")
    facts = [stream.dialect, count(len(stream.chunks), "chunk")]
    if gaps := {skip.why for skip in report.skipped if skip.rule == "lost-text"}:
        facts.append(NO_BYTES if NO_BYTES in gaps else "text unchecked")
    # Clients also leave on the last event, before the server has closed.
    cut = any(finding.rule == "aborted" for finding in report.findings)
    if cut and stream.ending and stream.ending.by == "client":
        facts.append(stream.ending.detail)
    rules = f": {', '.join(faults)}" if faults else ""
    words = Text.assemble(tally(report.findings), rules, (f" ({', '.join(facts)})", "dim"))
    return Verdict(case.source, words, bool(faults), stream.tokens, report)


class _Spellers:
    """One for each model, so that a token is looked up once."""

    def __init__(self, tokenizer: str | None) -> None:
        self._tokenizer = tokenizer
        self._by_model: dict[str, Speller] = {}

    def tokens_of(self, stream: Stream, case: Case) -> TokenTable:
        ids = set(chain.from_iterable(token_ids(stream.chunks).values()))
        if not ids:
            return TokenTable()
        name = str(stream.request.body.get("model") or stream.model)
        speller = self._by_model.pop(name, None) or self._new(name, case)
        speller.finish(stream.chunks)
        if not speller.missing:  # Otherwise the next stream tries afresh.
            self._by_model[name] = speller
        known = speller.table.by_id.values()
        return TokenTable(speller.table.source, {t.id: t for t in known if t.added or t.id in ids})

    def _new(self, name: str, case: Case) -> Speller:
        headers = {n: v for n, v in case.headers if not n.startswith(("content-", "accept"))}
        secrets = Secrets(headers, httpx.URL(case.url), {})
        server = Server(parse_address(case.url), headers, _SIDE_SECONDS, secrets)
        models = []
        with suppress(StreamcheckError):
            models = server.models()
        server.identify(models)
        model = next((model for model in models if model.name == name), Model(name))
        return Speller(server, model, self._tokenizer)
