"""The subprocess that looks up the tokens of each finished recording, and runs `check` on it.

It reads pickled `CheckJob`s from standard input, and writes a pickled `CheckOutcome` for each.
"""

import pickle
import sys
from contextlib import closing, suppress
from itertools import chain
from typing import NamedTuple

import httpx
import msgspec
from msgspec.structs import replace
from rich.text import Text

from streamcheck.analysis.report import Report, to_report
from streamcheck.analysis.session import Session
from streamcheck.capture.server import ServedModel, Server
from streamcheck.capture.server_family import learn_from_server
from streamcheck.capture.server_profiles import LLAMA_CPP
from streamcheck.capture.token_resolver import TokenResolver, token_ids_by_choice
from streamcheck.errors import StreamcheckError
from streamcheck.families import builtin_families
from streamcheck.families.storing import to_stored
from streamcheck.model.model_family import ModelFamily, model_family_in, with_model_family
from streamcheck.model.stream import Stream
from streamcheck.model.tokens import TokenTable
from streamcheck.model.wording import count, shorten, visible
from streamcheck.proxy.folder import RecordingPaths
from streamcheck.proxy.identity import ServerIdentity, connect
from streamcheck.recording.reader import recorded_family
from streamcheck.recording.records import FamilyRecord, Rendered
from streamcheck.recording.writer import Writer
from streamcheck.rules import aborted
from streamcheck.sources.loading import Loader
from streamcheck.tokens.verify import NO_IDS, NO_TOKEN_TEXT
from streamcheck.views.findings import tally
from streamcheck_parsers.family_table import FamilyTable


class CheckJob(NamedTuple):
    """All that the proxy keeps in memory of a recording that waits for its check."""

    paths: RecordingPaths
    url: str
    headers: list[tuple[bytes, bytes]]
    """The client's request headers. Looking up tokens on the server needs their credentials."""
    server: ServerIdentity
    asked_for_tokens: bool


class CheckOutcome(NamedTuple):
    summary: Text
    """The findings in one line, for the proxy's log."""
    faulty: bool
    """Whether the stream has an error or a warning, or could not be checked."""
    report: Report | None = None


def not_checked(why: str) -> CheckOutcome:
    return CheckOutcome(Text(f"not checked: {shorten(why, 200)}", "yellow"), faulty=True)


def arguments_for_main(tokenizer: str | None, own: ModelFamily | None) -> list[str]:
    record = FamilyRecord(to_stored(own.family), own.is_given) if own else None
    return [tokenizer or "", msgspec.json.encode(record).decode()]


def main(tokenizer: str, family_json: str) -> None:
    """Run jobs until standard input is closed, which ends the process with an EOFError."""
    # Anything that a library printed on standard output would corrupt the pickles.
    outcomes, sys.stdout = sys.stdout.buffer, sys.stderr
    record = msgspec.json.decode(family_json, type=FamilyRecord | None)
    own = recorded_family(record) if record else None
    session = Session(families=with_model_family(builtin_families(), own))
    resolvers = _ResolverCache(tokenizer or None, session.families)
    while True:
        job = pickle.load(sys.stdin.buffer)
        try:
            outcome = _check(job, session, resolvers)
        except StreamcheckError as error:
            outcome = not_checked(str(error))
        except MemoryError:
            outcome = not_checked("out of memory")
        except Exception as error:
            outcome = not_checked(f"streamcheck failed with {error!r}")
        pickle.dump(outcome, outcomes)
        outcomes.flush()


def _check(job: CheckJob, session: Session, resolvers: "_ResolverCache") -> CheckOutcome:
    stream = Loader(session.families).load(str(job.paths.part))
    assert isinstance(stream, Stream)
    stream = replace(stream, rendered_prompt_ids=_rendered_prompt_ids(stream, job))
    stream = replace(stream, token_table=resolvers.tokens_of(stream, job))
    # The tokens are saved first, so that the recording is complete even if the analysis is killed.
    with Writer(job.paths.part, append=True) as writer:
        if stream.rendered_prompt_ids:
            writer.write(Rendered(list(stream.rendered_prompt_ids)))
        writer.write_tokens(stream.token_table.source or "", stream.token_table.by_id.values())
        stream = replace(stream, model_family=resolvers.family_of(stream, job))
        writer.write_family(stream.model_family)
    analysis = session.analyse(stream)
    result = analysis.result
    failed_rules = dict.fromkeys(f.rule for f in result.findings if f.severity != "note")
    if stream.error_status:
        error = visible(shorten(stream.chunks[0].error or "", 200))
        rules = f" ({', '.join(failed_rules)})" if failed_rules else ""
        summary = Text.assemble((f"HTTP {stream.error_status}", "yellow"), f"{rules}: {error}")
        return CheckOutcome(summary, faulty=bool(failed_rules), report=to_report(analysis))
    size = count(len(stream.chunks), "chunk") if stream.is_streamed else "not streamed"
    details = [stream.dialect, size]
    if NO_TOKEN_TEXT in (reasons := result.unchecked_text_reasons):
        details.append(str(NO_TOKEN_TEXT))
    elif analysis.tokens.problem == NO_IDS and job.asked_for_tokens:
        details.append("text unchecked: the server sent no tokens")
    elif reasons:
        details.append("text unchecked")
    # A client may also disconnect just after the last event, which is not worth mentioning.
    ended_early = any(finding.rule == aborted.RULE.name for finding in result.findings)
    if ended_early and stream.ending and stream.ending.by == "client":
        details.append(stream.ending.detail)
    rule_names = f": {', '.join(failed_rules)}" if failed_rules else ""
    summary = Text.assemble(tally(result.findings), rule_names, (f" ({', '.join(details)})", "dim"))
    return CheckOutcome(summary, faulty=bool(failed_rules), report=to_report(analysis))


def _connect(job: CheckJob) -> Server:
    server = connect(httpx.URL(job.url), httpx.Headers(job.headers))
    server.profile = job.server.profile
    return server


def _rendered_prompt_ids(stream: Stream, job: CheckJob) -> list[int]:
    """llama.cpp's stream has no prompt, and the prompt may already have opened the reasoning."""
    if job.server.profile == LLAMA_CPP and job.asked_for_tokens and stream.dialect == "chat":
        with suppress(StreamcheckError), closing(_connect(job)) as server:
            return server.rendered_prompt_ids(dict(stream.request.body))
    return []


def _model_of(stream: Stream, job: CheckJob) -> ServedModel:
    """A server that is restarted with other weights under the same name lists another root."""
    name = str(stream.request.body.get("model") or stream.model)
    return next((each for each in job.server.models if each.name == name), ServedModel(name))


class _ResolverCache:
    """Keeps what is known of each model, so that nothing is looked up or learned twice."""

    def __init__(self, tokenizer: str | None, families: FamilyTable) -> None:
        self._tokenizer, self._families = tokenizer, families
        self._by_model: dict[ServedModel, TokenResolver] = {}
        self._learned: dict[ServedModel, ModelFamily | None] = {}

    def family_of(self, stream: Stream, job: CheckJob) -> ModelFamily | None:
        """Return the family to record: that of the options, or else one that is learned."""
        if from_options := model_family_in(self._families):
            return from_options
        model = _model_of(stream, job)
        if model not in self._learned and not stream.error_status:
            files = self._by_model[model].model_files if model in self._by_model else None
            with closing(_connect(job)) as server:
                self._learned[model] = learn_from_server(server, model, self._families, files)
        return self._learned.get(model)

    def tokens_of(self, stream: Stream, job: CheckJob) -> TokenTable:
        """Return the tokens that this stream uses, and all of the model's added tokens."""
        ids = set(chain(stream.rendered_prompt_ids, *token_ids_by_choice(stream.chunks).values()))
        if not ids:
            return TokenTable()
        model = _model_of(stream, job)
        resolver = self._by_model.pop(model, None) or TokenResolver(
            _connect(job), model, self._tokenizer, self._families
        )
        resolver.resolve_all(stream.chunks)
        resolver.resolve_sequence(stream.rendered_prompt_ids)
        # A resolver that failed is discarded, so that the next stream tries every source again.
        if not resolver.has_unresolved_ids:
            self._by_model[model] = resolver
        known = resolver.table.by_id.values()
        return TokenTable(resolver.table.source, {t.id: t for t in known if t.added or t.id in ids})
