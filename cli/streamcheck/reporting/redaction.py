"""Masks a stream's text, keeping its markers, its lengths and its findings.

It masks an analysis that is already made, so no finding can come or go.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import accumulate, count, pairwise

from streamcheck.judge.analysis import Analysis
from streamcheck.judge.findings import Column, Finding
from streamcheck.model.request import Request
from streamcheck.model.stream import Chunk, Part, Stream
from streamcheck.model.tokens import TokenTable
from streamcheck.rules import RULES
from streamcheck_parsers.boundary import Delta, Token
from streamcheck_parsers.families import MARKERS

_QUOTE_ONLY_TEXT = (
    "desync",
    "lost-text",
    "misrouted-text",
    "stop-string",
    "finish-reason",
    "not-separated",
)
_SETTINGS = re.compile(
    r"n|seed|stream(_options|_interval)?|temperature|top_[pk]|min_(p|tokens)|(top_)?logprobs"
    r"|messages"
    r"|max_(completion_)?tokens|\w+_penalty|tools|tool_choice|parallel_tool_calls|response_format"
    r"|return_token_ids|include_(usage|reasoning|stop_str_in_output)|skip_special_tokens|ignore_eos"
    r"|chat_template_kwargs|(enable_)?thinking"
)
"""The fields whose names, and whose numbers and switches, say nothing about the user."""
_QUOTING = re.compile("schema|is no reply")
"""The reasons for a skip that repeat an error's words, which may be the user's."""
_FINISHES = (None, "stop", "length", "tool_calls", "abort", "error", "content_filter")


class _Masker:
    def __init__(self, tokens: TokenTable) -> None:
        whole = {token.text for token in tokens.by_id.values() if token.special}
        # A leak is often only the head or the tail of a marker.
        parts = {part for m in MARKERS for n in range(2, len(m) + 1) for part in (m[:n], m[-n:])}
        kept = sorted(filter(None, whole | parts), key=len, reverse=True)
        self._pattern = re.compile(f"({'|'.join(map(re.escape, kept))})|" + r'[^\s{}\[\]":,<>⏎…]')

    def text(self, text: str) -> str:
        return self._pattern.sub(lambda found: found[1] or "x", text)

    def fragments(self, texts: Sequence[str]) -> list[str]:
        """Mask them as one text, since a marker may be spread over several."""
        masked = self.text("".join(texts))
        return [masked[start:end] for start, end in pairwise([0, *accumulate(map(len, texts))])]


def redact(analysis: Analysis) -> None:
    masker = _Masker(analysis.server.stream.tokens)
    columns: list[Column] = [analysis.server, *analysis.replays]
    if analysis.stepped is not analysis.server:
        columns.append(analysis.stepped)
    for column in columns:
        column.stream = _masked_stream(column.stream, masker)
        column.findings = [_masked_finding(finding, masker) for finding in column.findings]
        column.skipped = [skip for skip in column.skipped if not _QUOTING.search(skip.why)]
        for evidence in column.evidence.values():
            if generation := evidence.generation:
                shown = masker.text(generation.shown)
                evidence.generation = replace(generation, shown=shown)
    for replay in analysis.replays:
        replay.refusal = replay.refusal and "see the command's own output"
    analysis.what_if = re.sub('".*"', lambda found: masker.text(found[0]), analysis.what_if)


def _masked_finding(finding: Finding, masker: _Masker) -> Finding:
    """Where a message may hold text outside quotation marks, the rule's summary takes its place."""
    of_a_channel = finding.rule in ("marker-leak", "extra-text") and not re.search(
        "arguments of|the call to", finding.message
    )
    message = RULES[finding.rule].summary
    if finding.rule in _QUOTE_ONLY_TEXT or of_a_channel:
        message = finding.message
        if finding.rule != "finish-reason":
            message = re.sub('".*"', lambda found: masker.text(found[0]), message)
    return replace(finding, message=message, traceback=None)


def _masked_stream(stream: Stream, masker: _Masker) -> Stream:
    tokens = TokenTable(stream.tokens.source, inferred=stream.tokens.inferred)
    # An ID would give its text away, so all but the added tokens are numbered as they come.
    numbers = (n for n in count(1) if not stream.tokens[n].added)

    def renumbered(token_id: int) -> int:
        token = stream.tokens[token_id]
        if not token.added:
            data = None if token.data is None else re.sub(r"\S", "x", token.text).encode()
            token = Token(next(numbers), data)
        tokens.add([token])
        return token.id

    masked: dict[tuple[int, int], Part] = {}
    for parts in stream.choices.values():
        reasoning = masker.fragments([part.delta.reasoning for part in parts])
        content = masker.fragments([part.delta.content for part in parts])
        arguments = iter(
            masker.fragments([c.arguments for part in parts for c in part.delta.tool_calls])
        )
        for n, part in enumerate(parts):
            calls = tuple(
                call._replace(name=call.name and masker.text(call.name), arguments=next(arguments))
                for call in part.delta.tool_calls
            )
            ids = part.token_ids and tuple(map(renumbered, part.token_ids))
            delta = Delta(reasoning[n], content[n], calls)
            finish = part.finish_reason if part.finish_reason in _FINISHES else "(other)"
            masked[part.chunk, part.choice] = Part(part.chunk, part.choice, delta, ids, finish)
    chunks = [
        Chunk(
            chunk.number,
            tuple(masked[part.chunk, part.choice] for part in chunk.parts),
            error=chunk.error and masker.text(chunk.error),
            unreadable=chunk.unreadable,
            completion_tokens=chunk.completion_tokens,
            model=chunk.model,
        )
        for chunk in stream.chunks
    ]
    return replace(
        stream, chunks=chunks, tokens=tokens, request=_masked_request(stream.request, masker)
    )


def _masked_request(request: Request, masker: _Masker) -> Request:
    def settings(fields: Mapping[str, object]) -> dict[str, object]:
        return {name: masked(value) for name, value in fields.items() if _SETTINGS.fullmatch(name)}

    def masked(value: object) -> object:
        if isinstance(value, dict):
            return settings(value) or "(left out)"
        is_plain = isinstance(value, int | float) or value in (None, "auto", "none", "required")
        return value if is_plain else "(left out)"

    stops = {"stop": [masker.text(stop) for stop in request.stops]} if request.stops else {}
    return Request({**settings(request.body), **stops}, request.known)
