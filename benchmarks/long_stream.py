"""Makes a long healthy stream by putting more words into the reasoning of a real one."""

import json
import random
from collections.abc import Iterator
from itertools import islice, product
from pathlib import Path
from typing import Any

from streamcheck.sources.samples import read_sample

_MADE_UP_WORDS = map(
    "".join, product(" ", "bdfgklmnprstv", "aeiou", "bdgklmnprst", "aeiou", "dklmnrst")
)
_FIRST_ID = 50_000
_WORDS = dict(enumerate(islice(_MADE_UP_WORDS, 20_000), _FIRST_ID))
"""By ID. They are drawn by Zipf's law, as those of real text are."""


def _records() -> list[dict[str, Any]]:
    return [json.loads(line) for line in read_sample("answer").splitlines()]


def _drawn(count: int) -> list[int]:
    weights = [1 / rank for rank in range(1, len(_WORDS) + 1)]
    return random.Random(0).choices(list(_WORDS), weights, k=count)


def _long_chunks(count: int) -> Iterator[dict[str, Any]]:
    wire = "".join(record["text"] for record in _records() if record["type"] == "wire")
    events = [event.removeprefix("data: ") for event in wire.split("\n\n") if event]
    *chunks, usage = [json.loads(event) for event in events if event != "[DONE]"]
    middle = next(n for n, event in enumerate(events) if '"reasoning":" ' in event)
    ids = _drawn(count - len(chunks) - 1)
    yield from chunks[:middle]
    for token_id in ids:
        word = {"delta": {"reasoning": _WORDS[token_id]}, "token_ids": [token_id]}
        yield chunks[middle] | {"choices": [chunks[middle]["choices"][0] | word]}
    yield from chunks[middle:]
    usage["usage"]["completion_tokens"] += len(ids)
    usage["usage"]["total_tokens"] += len(ids)
    yield usage


def known_tokens() -> list[dict[str, Any]]:
    """Return each token that the stream may have, as a recording gives it."""
    own = [token for each in _records() if each["type"] == "tokens" for token in each["tokens"]]
    return [*own, *({"id": token_id, "text": text} for token_id, text in _WORDS.items())]


def _with_logprobs(
    choice: dict[str, Any], top: int, texts: dict[int, str], chance: random.Random
) -> dict[str, Any]:
    def entry(text: str) -> dict[str, Any]:
        return {"token": text, "logprob": -chance.expovariate(1), "bytes": list(text.encode())}

    def with_rivals(text: str) -> dict[str, Any]:
        rivals = (_WORDS[_FIRST_ID + chance.randrange(len(_WORDS))] for _ in range(top - 1))
        return entry(text) | {"top_logprobs": list(map(entry, [text, *rivals]))}

    entries = [with_rivals(texts[token_id]) for token_id in choice.get("token_ids", ())]
    return choice | {"logprobs": {"content": entries} if entries else None}


def long_events(chunks: int, *, top_logprobs: int = 0, has_ids: bool = True) -> Iterator[str]:
    """Yield the SSE events of a stream with this many chunks, and then [DONE].

    Each event gets its own `created`, so that no reader can serve one from a cache. The events
    are not kept in a list, because a child process's peak memory starts at its parent's size.
    """
    texts, chance = {token["id"]: token["text"] for token in known_tokens()}, random.Random(0)
    for n, chunk in enumerate(_long_chunks(chunks)):
        if top_logprobs:
            choices = chunk["choices"]
            chunk["choices"] = [_with_logprobs(c, top_logprobs, texts, chance) for c in choices]
        if not has_ids:
            chunk.pop("prompt_token_ids", None)
            chunk["choices"] = [each | {"token_ids": None} for each in chunk["choices"]]
        numbered = chunk | {"created": chunk["created"] + n}
        yield f"data: {json.dumps(numbered, separators=(',', ':'))}\n\n"
    yield "data: [DONE]\n\n"


def write_long_recording(
    path: Path, chunks: int, *, top_logprobs: int = 0, has_token_texts: bool = True
) -> None:
    kept = ["streamcheck", "request", "tokens"] if has_token_texts else ["streamcheck", "request"]
    records = [r for r in _records() if r["type"] in kept]
    # As in a capture, a token is recorded soon after it first comes.
    ids, recorded = _drawn(chunks), set[int]()
    with path.open("w") as file:
        for record in records:
            print(json.dumps(record), file=file)
        for n, event in enumerate(long_events(chunks, top_logprobs=top_logprobs)):
            if has_token_texts and not n % 10 and (new := set(ids[n : n + 10]) - recorded):
                recorded |= new
                tokens = [{"id": token_id, "text": _WORDS[token_id]} for token_id in new]
                print(json.dumps(records[-1] | {"tokens": tokens}), file=file)
            print(json.dumps({"type": "wire", "text": event, "at": n / 100}), file=file)
        print(json.dumps({"type": "end", "by": "server", "at": (chunks + 1) / 100}), file=file)
