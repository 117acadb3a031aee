"""Writes a recording that has an input's faults and none of its words.

Nothing is copied from the input's bytes. The recording is written anew, as chat completions, from
the fields that are named here, so a field that streamcheck does not know cannot get through.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import count
from pathlib import Path
from typing import Any

import msgspec

from streamcheck.analysis.diagnoses import server_of
from streamcheck.analysis.result import Analysis
from streamcheck.model.inputs import StepRecording
from streamcheck.model.stream import Chunk, ChunkChoice, Stream, group_by_choice
from streamcheck.recording import records
from streamcheck.recording.writer import Writer
from streamcheck.reporting.redaction import FINISH_REASONS, masked_deltas
from streamcheck.reporting.syntax_masker import SyntaxMasker
from streamcheck_parsers.boundary import Token

_PROMPT_TAIL = 12
"""Parsers read the end of the prompt, and before that only its markers."""


def write_masked_recording(analysis: Analysis, path: Path) -> None:
    loaded, masker = analysis.loaded, SyntaxMasker(analysis)
    server, tokens = server_of(loaded), _MaskedTokens(analysis, masker)
    if isinstance(loaded, Stream):
        body = list(_stream_records(loaded, masker, tokens))
        version = f"{server.name} {server.version or ''}".strip() if server.name else None
    else:
        body, version = list(_step_records(analysis, masker, tokens)), server.version
    are_given = isinstance(loaded, Stream) and not analysis.config_inferred_from
    header = records.new_header(
        is_stream=not any(isinstance(each, records.Refusal) for each in body),
        server_version=version,
        server_parser=analysis.config.name if are_given else None,
        model=loaded.model,
    )
    with Writer(path, overwrite=True) as writer:
        writer.write(header)
        if loaded.request.known:
            writer.write(records.RequestBody(masker.request(loaded.request)))
        writer.write_tokens("a masked vocabulary", tokens.used.values())
        writer.write_family(loaded.model_family)
        writer.write(*body)


class _MaskedTokens:
    """Numbers tokens by their masked bytes, so that an ID tells no more than those do."""

    def __init__(self, analysis: Analysis, masker: SyntaxMasker) -> None:
        self._table, self._masker = analysis.loaded.token_table, masker
        if analysis.loaded.tokenizer:
            self._table = analysis.tokens.table
        self.used = {t.id: t for t in self._table.by_id.values() if masker.keeps_token(t)}
        self._unused_ids = (n for n in count(1) if n not in self.used)
        self._ids: dict[tuple[bytes | None, bool], int] = {}

    def ids(self, pieces: Sequence[Sequence[int]]) -> list[tuple[int, ...]]:
        """Mask the IDs of one choice, which come in these pieces."""
        tokens = [self._table[token_id] for piece in pieces for token_id in piece]
        masked = iter(map(self._numbered, tokens, self._masker.token_bytes(tokens)))
        return [tuple(next(masked) for _ in piece) for piece in pieces]

    def prompt(self, ids: Sequence[int]) -> list[int]:
        markers = [n for n in ids[:-_PROMPT_TAIL] if self._masker.keeps_token(self._table[n])]
        return [*markers, *self.ids([ids[-_PROMPT_TAIL:]])[0]]

    def stop_reason(self, reason: str | int | None) -> str | int | None:
        if isinstance(reason, int):
            return self.ids([[reason]])[0][0]
        return reason and self._masker.quotation(reason)

    def _numbered(self, token: Token, masked: bytes) -> int:
        if self._masker.keeps_token(token):
            return token.id
        data = None if token.data is None else masked
        if (data, token.special) not in self._ids:
            token_id = self._ids[data, token.special] = next(self._unused_ids)
            self.used[token_id] = Token(token_id, data, token.special, token.special)
        return self._ids[data, token.special]


def _stream_records(
    stream: Stream, masker: SyntaxMasker, tokens: _MaskedTokens
) -> Iterator[records.AnyRecord]:
    if stream.error_status:
        yield records.Refusal(
            status=stream.error_status, text=masker.text(stream.chunks[0].error or "")
        )
        return
    choices = _masked_choices(stream.by_choice, masker, tokens)
    if stream.prompt_ids:
        yield records.Rendered(tokens.prompt(stream.prompt_ids))
    for chunk in stream.chunks:
        event = _event(chunk, choices, masker, tokens)
        if chunk is stream.chunks[0] and not stream.is_excerpt:
            for choice in event.get("choices", ()):
                choice["delta"]["role"] = "assistant"
        data = '{"unreadable' if chunk.unreadable else msgspec.json.encode(event).decode()
        yield records.Wire(text=f"data: {data}\n\n", at=chunk.at or 0)
    last_at = (stream.chunks[-1].at if stream.chunks else 0) or 0
    is_finished = any(sent[-1].finish_reason for sent in stream.by_choice.values() if sent)
    if stream.sent_done or (is_finished and not (stream.is_recording and stream.dialect == "chat")):
        yield records.Wire(text="data: [DONE]\n\n", at=last_at)
    if ending := stream.ending:
        yield records.End(ending.by, last_at)
    if twin := stream.twin:
        choices = _masked_choices(group_by_choice(list(twin.choices)), masker, tokens)
        reply = _event(twin, choices, masker, tokens)
        for choice in reply.get("choices", ()):
            choice["message"] = choice.pop("delta")
        yield records.Twin(text=msgspec.json.encode(reply).decode())


def _event(
    chunk: Chunk,
    choices: Mapping[ChunkChoice, dict[str, Any]],
    masker: SyntaxMasker,
    tokens: _MaskedTokens,
) -> dict[str, Any]:
    event: dict[str, Any] = {"model": chunk.model, "choices": [choices[c] for c in chunk.choices]}
    if chunk.error is not None:
        event["error"] = {"message": masker.text(chunk.error)}
    if chunk.completion_tokens is not None:
        counts = {"reasoning_tokens": chunk.reasoning_tokens}
        event["usage"] = {"completion_tokens": chunk.completion_tokens, **counts}
    if chunk.final_ids:
        event["sglext"] = {"output_ids": [tokens.ids([ids])[0] for ids in chunk.final_ids]}
    return event


def _masked_choices(
    by_choice: Mapping[int, Sequence[ChunkChoice]], masker: SyntaxMasker, tokens: _MaskedTokens
) -> dict[ChunkChoice, dict[str, Any]]:
    """Map each entry of a chunk's `choices` to the JSON that replaces it."""
    masked = {}
    call_ids: dict[str, str] = {}
    for entries in by_choice.values():
        deltas = masked_deltas([sent.delta for sent in entries], masker)
        ids = tokens.ids([sent.token_ids or () for sent in entries])
        logprobs = iter(masker.token_bytes([t for sent in entries for t in sent.logprobs or ()]))
        for sent, delta, token_ids in zip(entries, deltas, ids, strict=True):
            calls = [
                {
                    "index": call.index,
                    "id": call.id and call_ids.setdefault(call.id, f"call_{len(call_ids)}"),
                    "type": call.name and "function",
                    "function": {"name": call.name, "arguments": call.arguments},
                }
                for call in delta.tool_calls
            ]
            parts = {"reasoning": delta.reasoning, "content": delta.content, "tool_calls": calls}
            finish = sent.finish_reason
            choice = {
                "index": sent.choice,
                "delta": {key: value for key, value in parts.items() if value},
                "finish_reason": finish if finish in FINISH_REASONS else "other",
                "stop_reason": tokens.stop_reason(sent.stop_reason),
                "token_ids": None if sent.token_ids is None else token_ids,
                "logprobs": sent.logprobs
                and {"content": [{"bytes": list(next(logprobs))} for _ in sent.logprobs]},
            }
            masked[sent] = {key: value for key, value in choice.items() if value is not None}
    return masked


def _step_records(
    analysis: Analysis, masker: SyntaxMasker, tokens: _MaskedTokens
) -> Iterator[records.AnyRecord]:
    loaded = analysis.loaded
    assert isinstance(loaded, StepRecording)
    yield records.Prompt(tokens.prompt(loaded.prompt_ids), loaded.skips_special_tokens)
    masked: dict[int, records.StepRecord] = {}
    for choice in {recorded.choice for recorded in loaded.steps}:
        own = [recorded for recorded in loaded.steps if recorded.choice == choice]
        texts = masker.fragments([recorded.step.text for recorded in own])
        ids = tokens.ids([recorded.step.token_ids for recorded in own])
        for recorded, text, token_ids in zip(own, texts, ids, strict=True):
            finish, stop = recorded.step.finish_reason, tokens.stop_reason(recorded.stop_reason)
            masked[recorded.number] = records.StepRecord(
                recorded.at, token_ids, text, choice, finish, stop
            )
    yield from (masked[number] for number in sorted(masked))
    yield records.End("server", 0)
