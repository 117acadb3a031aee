"""Masks the user's text in a report, and keeps its markers, its lengths and its findings.

It is applied after the analysis, so it cannot add or remove a finding. A report shows stream text
in two places: in the messages and the request (`redact_analysis`), and in the table of chunks
(`redact_layers`).
"""

import re
from collections.abc import Mapping, Sequence
from itertools import accumulate, count, groupby, pairwise

from msgspec.structs import replace

from streamcheck.analysis.diagnoses import server_of
from streamcheck.analysis.result import Analysis
from streamcheck.detect.unknown_markup import looks_like_marker
from streamcheck.model.finding import Skipped
from streamcheck.model.inputs import LoadedInput, StepRecording
from streamcheck.model.message import Message
from streamcheck.model.request import Request
from streamcheck.model.stream import Chunk, ChunkChoice
from streamcheck.model.tokens import TokenTable
from streamcheck.rules.running import CheckResult
from streamcheck.views.highlights import RowKey
from streamcheck.views.layers import DeltaColumn, Layers, Row
from streamcheck_parsers.boundary import Delta, Token

_HARMLESS_FIELDS = re.compile(
    r"n|seed|stream(_options|_interval)?|temperature|top_[pk]|min_(p|tokens)|(top_)?logprobs"
    r"|messages"
    r"|max_(completion_)?tokens|\w+_penalty|tools|tool_choice|parallel_tool_calls|response_format"
    r"|return_token_ids|include_(usage|reasoning|stop_str_in_output)|skip_special_tokens|ignore_eos"
    r"|chat_template_kwargs|(enable_)?thinking"
)
"""The request fields whose names, numbers and switches say nothing about the user."""
FINISH_REASONS = (
    *(None, "stop", "length", "tool_calls", "abort", "error", "content_filter"),
    *("repetition", "pause_turn", "load", "unload"),
)
"""The finish reasons that servers define. Any other could be the user's text, so it is masked."""


class Masker:
    """Replaces each character with x, except in markers, whitespace and JSON's punctuation."""

    def __init__(self, analysis: Analysis) -> None:
        markers = analysis.families.marker_tokens
        parsers = (replay.parser_name for replay in analysis.replays)
        public = (*FINISH_REASONS, server_of(analysis.loaded).version, *parsers)
        self._known_words = analysis.families.all_markup.union(filter(None, public))
        # A leak is often only the head or the tail of a marker, so those are kept too.
        partial = {end for m in markers for n in range(2, len(m) + 1) for end in (m[:n], m[-n:])}
        table = analysis.tokens.table
        self._guesses_tokens = table.source == "word pieces"
        special = (t.text for t in table.by_id.values() if t.special and self.keeps_token(t))
        kept = filter(None, partial.union(special))
        self.markup = "|".join(map(re.escape, sorted(kept, key=len, reverse=True)))
        """A pattern for all that is kept because it is a marker, or the head or tail of one."""
        self._pattern = re.compile(rf'({self.markup})|[^\s{{}}\[\]":,<>]')

    def keeps_token(self, token: Token) -> bool:
        """Say whether a token is markup, and not the user's text.

        Without a real vocabulary, any word with the shape of a marker counts as an added token. So
        then only the markup of the known families is kept.
        """
        return token.added and (not self._guesses_tokens or token.text in self._known_words)

    def text(self, text: str) -> str:
        return self._pattern.sub(lambda found: found[1] or "x", text)

    def fragments(self, texts: Sequence[str]) -> list[str]:
        """Mask them as one text, since a marker may be spread over several."""
        masked = self.text("".join(texts))
        return [masked[start:end] for start, end in pairwise([0, *accumulate(map(len, texts))])]

    def unknown_markers_in(self, sentence: str) -> str:
        """Mask the words of one of our sentences that only have the shape of a marker."""

        def mask(word: re.Match[str]) -> str:
            is_unknown = looks_like_marker(word[0]) and word[0] not in self._known_words
            return self.text(word[0]) if is_unknown else word[0]

        return re.sub(r"[^\s,]+", mask, sentence)

    def quotation(self, text: str) -> str:
        """Mask it, unless all of it is a known marker, a finish reason or the server's version."""
        return text if text in self._known_words else self.text(text)

    def message(self, message: Message) -> Message:
        return message.masked(self.quotation)


def redact_analysis(analysis: Analysis, masker: Masker) -> Analysis:
    """Mask what is shown of an analysis outside the table."""
    stop = analysis.what_if.stop
    loaded: LoadedInput = replace(
        analysis.loaded, request=masked_request(analysis.loaded.request, masker)
    )
    if isinstance(loaded, StepRecording) and loaded.saved_what_if:  # It may quote a stop string.
        loaded = replace(loaded, saved_what_if="their schedule is left out")
    replays = [
        replace(
            replay,
            result=_masked_result(replay.result, masker),
            not_replayed=replay.not_replayed and Message("see the command's own output"),
        )
        for replay in analysis.replays
    ]
    inferred_from = analysis.config_inferred_from
    return replace(
        analysis,
        loaded=loaded,
        config_inferred_from=inferred_from and masker.unknown_markers_in(inferred_from),
        result=_masked_result(analysis.result, masker),
        step_result=analysis.step_result and _masked_result(analysis.step_result, masker),
        what_if=replace(analysis.what_if, stop=stop and tuple(map(masker.text, stop))),
        replays=replays,
    )


def redact_layers(layers: Layers, masker: Masker) -> Layers:
    """Mask the table's tokens, steps and deltas."""
    table, token_ids = _renumbered_tokens(layers, masker)
    return replace(
        layers,
        rows=[_masked_row(row, masker) for row in layers.rows],
        table=table,
        token_ids=token_ids,
        step_texts=_masked_step_texts(layers.step_texts, masker),
        columns=[_masked_column(column, masker) for column in layers.columns],
    )


def _masked_result(result: CheckResult, masker: Masker) -> CheckResult:
    findings = [
        replace(finding, description=masker.message(finding.description), traceback=None)
        for finding in result.findings
    ]
    skipped = [Skipped(rule, masker.message(reason)) for rule, reason in result.skipped]
    return replace(result, findings=findings, skipped=skipped)


def masked_request(request: Request, masker: Masker) -> Request:
    def harmless(fields: Mapping[str, object]) -> dict[str, object]:
        return {k: masked(value) for k, value in fields.items() if _HARMLESS_FIELDS.fullmatch(k)}

    def masked(value: object) -> object:
        if isinstance(value, dict):
            return harmless(value) or "(left out)"
        is_setting = isinstance(value, int | float) or value in (None, "auto", "none", "required")
        return value if is_setting else "(left out)"

    stops = [masker.text(stop) for stop in request.stop_strings]
    return Request(harmless(request.body) | ({"stop": stops} if stops else {}), request.known)


def _renumbered_tokens(
    layers: Layers, masker: Masker
) -> tuple[TokenTable, dict[RowKey, list[int]]]:
    """An ID would give its text away, so each token that is not an added one gets a new number."""
    table = TokenTable(layers.table.source)
    unused_ids = (n for n in count(1) if not layers.table[n].added)

    def renumber(token_id: int) -> int:
        token = layers.table[token_id]
        if not masker.keeps_token(token):
            data = None if token.data is None else re.sub(r"\S", "x", token.text).encode()
            token = Token(next(unused_ids), data)
        table.add([token])
        return token.id

    return table, {key: list(map(renumber, ids)) for key, ids in layers.token_ids.items()}


def _keys_by_choice(by_row: Mapping[RowKey, object]) -> list[list[RowKey]]:
    in_order = sorted(by_row, key=lambda key: key[::-1])
    return [list(keys) for _, keys in groupby(in_order, key=lambda key: key[1])]


def _masked_step_texts(texts: Mapping[RowKey, str], masker: Masker) -> dict[RowKey, str]:
    masked: dict[RowKey, str] = {}
    for keys in _keys_by_choice(texts):
        masked.update(zip(keys, masker.fragments([texts[key] for key in keys]), strict=True))
    return masked


def _masked_column(column: DeltaColumn, masker: Masker) -> DeltaColumn:
    own_texts = column.own_step_texts
    return replace(
        column,
        deltas=_masked_rows(column.deltas, masker),
        own_step_texts=own_texts and _masked_step_texts(own_texts, masker),
    )


def _masked_rows(deltas: Mapping[RowKey, ChunkChoice], masker: Masker) -> dict[RowKey, ChunkChoice]:
    masked = {}
    for keys in _keys_by_choice(deltas):
        for key, delta in zip(
            keys, masked_deltas([deltas[k].delta for k in keys], masker), strict=True
        ):
            finish = deltas[key].finish_reason
            masked[key] = ChunkChoice(
                *key, delta, finish_reason=finish if finish in FINISH_REASONS else "(other)"
            )
    return masked


def masked_deltas(deltas: Sequence[Delta], masker: Masker) -> list[Delta]:
    """Mask the deltas of one choice."""
    reasoning = masker.fragments([delta.reasoning for delta in deltas])
    content = masker.fragments([delta.content for delta in deltas])
    arguments = iter(masker.fragments([c.arguments for delta in deltas for c in delta.tool_calls]))
    calls = [
        tuple(
            call._replace(name=call.name and masker.text(call.name), arguments=next(arguments))
            for call in delta.tool_calls
        )
        for delta in deltas
    ]
    return list(map(Delta, reasoning, content, calls))


def _masked_row(row: Row, masker: Masker) -> Row:
    """Keep only what the table shows of a chunk that has no choices."""
    if not (event := row.event):
        return row
    note = Chunk(
        event.number,
        error=event.error and masker.text(event.error),
        unreadable=event.unreadable and masker.text(event.unreadable),
        completion_tokens=event.completion_tokens,
    )
    return row._replace(event=note)
