"""Finds tokens for a stream whose chunks carry no IDs: in its logprobs, at its end, or in its text.

Each function returns the stream with IDs in its parts, or None if that source has nothing to give.
"""

import json
import re
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import accumulate

from msgspec import structs

from streamcheck.judge.detection import Clues, detect, guess_prompt_ending
from streamcheck.judge.fit import tokens_fit
from streamcheck.judge.generation import Spelling
from streamcheck.judge.tokenizing import Tokenizer, looks_special
from streamcheck.judge.truth import json_object
from streamcheck.model.reply import Reply
from streamcheck.model.stream import Part, Stream
from streamcheck.model.tokens import TokenTable
from streamcheck_parsers.families import FAMILIES, MARKERS
from streamcheck_parsers.family import Family
from streamcheck_parsers.setups import Setup
from streamcheck_parsers.spelling import bytes_spelled
from streamcheck_parsers.writing import Call, write_prompt, write_reply

_REACH = 400
"""How much markup may lie between the texts of two deltas."""
_MARKUP = re.compile(r"<\S{3,}>|\[[^\sa-z0-9]\S+\]")
_LOST = "\ufffd".encode()

Ids = dict[tuple[int, int], tuple[int, ...]]
"""By chunk and choice."""


def with_generated_tokens(stream: Stream) -> Stream:
    """Return the stream with the best evidence of what the model generated. IDs come first."""
    if stream.local or stream.output_ids:
        return stream
    return _from_late_ids(stream) or _from_logprobs(stream) or stream


def _from_late_ids(stream: Stream) -> Stream | None:
    ids: Ids = {}
    for index, late in stream.late_ids.items():
        ids |= _spread(late, stream.tokens, stream.choices.get(index, []))
    table = replace(stream.tokens, source=f"{stream.tokens.source}, and sent after the last chunk")
    return _with_ids(stream, ids, table) if ids else None


def _from_logprobs(stream: Stream) -> Stream | None:
    parts = [part for parts in stream.choices.values() for part in parts if part.logprobs]

    def given(part: Part) -> list[bytes]:
        return [t.data or stream.tokens[t.id].data or b"" for t in part.logprobs or ()]

    if not parts:
        return None
    deltas = [part.delta for each in stream.choices.values() for part in each]
    sent = "".join(
        d.reasoning + d.content + "".join(c.arguments for c in d.tool_calls) for d in deltas
    )
    kinds = {data: data.decode(errors="replace") for part in parts for data in given(part)}
    true = _true_bytes(kinds, sent)

    def spelled(part: Part) -> list[bytes]:
        return [true[data] for data in given(part)]

    named = [data for part in parts for data in spelled(part)]
    text = b"".join(named).decode(errors="replace")
    family = detect(Clues(text, prompt=stream.prompt or "", model=stream.model or "")).family
    # Logprobs do not say which tokens are special, but such a one, never sent, must be.
    unknown = [
        t for t in kinds.values() if _MARKUP.fullmatch(t) and t not in MARKERS and t not in sent
    ]
    tokenizer = Tokenizer(family, stream.tokens, unknown)
    ids = {
        (part.chunk, part.choice): tuple(
            token_id
            for data in spelled(part)
            if data and _LOST not in data
            for token_id in tokenizer.whole(data)
        )
        for part in parts
    }
    table = tokenizer.table
    table.source = "the logprobs"
    usage = stream.completion_tokens
    usable = sum(bool(data) and _LOST not in data for data in named)
    table.missing = None if usage is None else max(usage, len(named)) - usable
    found = _with_ids(stream, ids, table, _renumbered_prompt(stream, tokenizer))
    return found if tokens_fit(found) else None


def _true_bytes(kinds: Mapping[bytes, str], sent: str) -> dict[bytes, bytes]:
    """Some servers name tokens as the vocabulary spells them, with Ġ or ▁ for a space."""

    def in_use(letter: str) -> bool:
        return letter not in sent and any(text.startswith(letter) for text in kinds.values())

    byte_level, pieces = in_use("Ġ") or in_use("Ċ"), in_use("▁")
    true = {}
    for data, text in kinds.items():
        spaced = text.replace("▁", " ").encode() if pieces and not looks_special(text) else data
        is_spelling = byte_level or (text.startswith("<0x") and text not in sent)
        true[data] = (bytes_spelled(text) if is_spelling else None) or spaced
    return true


def _renumbered_prompt(stream: Stream, tokenizer: Tokenizer) -> list[int]:
    return tokenizer.cut(stream.prompt) if stream.prompt else []


def from_text(stream: Stream, replies: Sequence[Reply], setup: Setup) -> Stream | None:
    """Write each reply as the set-up's family would have, and cut that into tokens."""
    family = setup.family or FAMILIES[0]
    tokenizer = Tokenizer(family, stream.tokens)
    ids: Ids = {}
    prompt = stream.prompt
    for reply in replies:
        parts = stream.choices[reply.index]
        text = written(reply, setup)
        if text is None:
            return None
        thinks = bool(reply.reasoning) or not stream.request.turns_thinking_off
        prompt = prompt or prompt_for(family, text, thinks=thinks, parsed=bool(reply.reasoning))
        breaks = reply.tracks["content"].starts if text == reply.content else ()
        if reply.finish_reason in ("stop", "tool_calls"):
            text += stop_token(family, text, called=bool(reply.calls))
        ids |= _spread(tokenizer.cut(text, breaks), tokenizer.table, parts)
    if not any(ids.values()):
        return None
    tokenizer.table.source = (
        f"{tokenizer.table.source}, cut from the deltas as {family.name} writes them"
    )
    return _with_ids(stream, ids, tokenizer.table, tokenizer.cut(prompt or ""))


def written(reply: Reply, setup: Setup) -> str | None:
    """None if a call's arguments are broken: what the model wrote for them cannot be told."""
    if not (reply.reasoning or reply.calls):
        return reply.content
    family = setup.family or FAMILIES[0]
    texts = [call.arguments.text or "{}" for call in reply.calls]
    if any(json_object(text) is None for text in texts):
        return None
    calls = [Call(call.name, json.loads(t)) for call, t in zip(reply.calls, texts, strict=True)]
    reasoning = reply.reasoning.strip() if reply.reasoning and family.reasoning else None
    text = write_reply(
        family, (setup.calls or family.calls)[0], reasoning, reply.content.strip(), calls
    )
    if reasoning and not (reply.content.strip() or calls or reply.finish_reason == "stop"):
        return text[: text.rindex(reasoning) + len(reasoning)]
    return text


def prompt_for(family: Family, text: str, *, thinks: bool = True, parsed: bool = False) -> str:
    """Return a prompt that this reply can have followed."""
    if parsed:
        return write_prompt(family, "", thinks=True)
    if opener := guess_prompt_ending(family, text):
        return write_prompt(family, "", thinks=None) + opener
    opens = any(form.opener.whole.match(text.lstrip()) for form in family.reasoning)
    waits = not family.opens_reasoning(write_prompt(family, "", thinks=True))
    return write_prompt(family, "", thinks=opens or (thinks and waits))


def stop_token(family: Family, text: str, *, called: bool) -> str:
    return "" if text.endswith(family.turn_ends) else family.turn_ends[-1 if called else 0]


def _spread(ids: Sequence[int], table: TokenTable, parts: Sequence[Part]) -> Ids:
    """Give each part the tokens that start before the end of its delta's text."""
    texts = Spelling([table[token_id] for token_id in ids]).texts
    text, ends = "".join(texts), list(accumulate(map(len, texts)))
    last = next((part for part in parts if part.finish_reason), parts[-1] if parts else None)
    spread: Ids = {}
    at = taken = 0
    for part in parts:
        reasoning, content, calls = part.delta
        sent = (reasoning, content, *(w for c in calls for w in (c.name or "", c.arguments)))
        for words in map(str.strip, sent):
            if words and (found := text.find(words, at, at + len(words) + _REACH)) >= 0:
                at = found + len(words)
        upto = len(ids) if part is last else max(bisect_left(ends, at) + 1 if at else 0, taken)
        spread[part.chunk, part.choice], taken = tuple(ids[taken:upto]), upto
    return spread


def _with_ids(
    stream: Stream,
    ids: Mapping[tuple[int, int], tuple[int, ...]],
    table: TokenTable,
    prompt_ids: Sequence[int] | None = None,
) -> Stream:
    chunks = [
        structs.replace(
            chunk,
            parts=tuple(
                structs.replace(p, token_ids=ids.get((p.chunk, p.choice))) for p in chunk.parts
            ),
        )
        for chunk in stream.chunks
    ]
    if prompt_ids is not None:
        chunks = [structs.replace(chunk, prompt_ids=prompt_ids) for chunk in chunks]
    return replace(stream, chunks=chunks, tokens=table)
