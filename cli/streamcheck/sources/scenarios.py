"""Replies written in a family's format, so that a parser can be tested with no model."""

import json
import re

from streamcheck.errors import StreamcheckError
from streamcheck.judge.generation import Spelling
from streamcheck.model.request import Request
from streamcheck.model.stream import Chunk, Local, Part, Stream
from streamcheck.model.tokens import TokenTable
from streamcheck.vocabulary.pretrained import load_tokenizer, tokenizer_location
from streamcheck_parsers.boundary import Delta, Token
from streamcheck_parsers.families import FAMILIES
from streamcheck_parsers.family import Family
from streamcheck_parsers.setups import suggest

SCENARIO_PREFIX = "scenario:"

_PARAMETERS = {
    "get_tide": {"port": {"type": "string"}},
    "get_time": {},
    "add_note": {"text": {"type": "string"}, "place": {"type": "object"}},
}
_TOOLS = [
    {
        "type": "function",
        "function": {"name": name, "parameters": {"type": "object", "properties": of}},
    }
    for name, of in _PARAMETERS.items()
]


def _replies(family: Family) -> dict[str, str]:
    reasoning, calls = family.reasoning, family.calls

    def call(name: str, **arguments: object) -> str:
        body = {calls.name_key: name, calls.argument_keys[0]: arguments}
        return f"{calls.open}\n{json.dumps(body, ensure_ascii=False)}\n{calls.close}"

    thought = f"{reasoning.open}\nThe tide table will know.\n{reasoning.close}\n\n"
    tide = call("get_tide", port="Brest")
    return {
        "answer": "High tide is at noon, and 1 < 2.",
        "reasoning": f"{thought}High tide is at noon.",
        "call": thought + tide,
        "parallel-calls": f"{thought}{tide}\n{call('get_tide', port='Vigo')}",
        "call-after-reasoning": f"{reasoning.open}\nAsk at once.{reasoning.close}{tide}",
        "text-around-call": f"{thought}Checking now.\n{tide}\nOne moment.",
        "no-arguments": thought + call("get_time"),
        "nested-arguments": thought
        + call("add_note", text="é 日本 🦀", place={"at": [1, {"b": None}]}),
        "quoted-marker": thought + call("add_note", text=f"End with {calls.close} here"),
    }


def scenario_names(family: Family) -> list[str]:
    return [f"{SCENARIO_PREFIX}{family.name}/{name}" for name in _replies(family)]


def load_scenario(name: str, tokenizer: str | None) -> Stream:
    families = {known: family for family in FAMILIES for known in scenario_names(family)}
    if name not in families:
        raise StreamcheckError(f"there is no {name}: {suggest(name, families)}")
    family = families[name]
    reply = _replies(family)[name.rpartition("/")[2]]
    start = family.turn_start
    prompt = f"{start}user\nWhen is high tide?{family.turn_end}\n{start}assistant\n"
    body: dict[str, object] = {"messages": [{"role": "user", "content": "When is high tide?"}]}
    if family.calls.open in reply:
        body["tools"] = _TOOLS
    if family.reasoning.open not in reply:
        body["chat_template_kwargs"] = {"enable_thinking": False}
        prompt += f"{family.reasoning.open}\n\n{family.reasoning.close}\n\n"
    table, (prompt_ids, ids) = _tokenized([prompt, reply + family.turn_end], family, tokenizer)
    stream = Stream(name, [], Request(body), table, recorded=True)
    stream.tokenizer = tokenizer and tokenizer_location(tokenizer)
    stream.local = Local(prompt_ids, True, None, "a built-in scenario")
    texts = Spelling([table[token_id] for token_id in ids[:-1]]).texts
    for number, (token_id, text) in enumerate(zip(ids, [*texts, ""], strict=True), 1):
        finish = "stop" if number == len(ids) else None
        part = Part(number, 0, Delta(content=text), (token_id,), finish)
        stream.chunks.append(Chunk(number, (part,)))
    return stream


def _tokenized(
    texts: list[str], family: Family, tokenizer: str | None
) -> tuple[TokenTable, list[list[int]]]:
    if tokenizer:
        vocabulary = load_tokenizer(tokenizer)
        encoded = [vocabulary.encode(text) for text in texts]
        table = TokenTable(vocabulary.source)
        table.add(
            [*vocabulary.added_tokens(), *vocabulary.look_up([i for ids in encoded for i in ids])]
        )
        if not table[encoded[-1][-1]].added:
            raise StreamcheckError(f"{tokenizer} is not a tokenizer of the {family.name} family")
        return table, encoded
    added = (*family.special_tokens, *family.markers)
    tokens = {
        t.encode(): Token(n, t.encode(), True, t in family.special_tokens)
        for n, t in enumerate(added, 1)
    }
    # Markers whole, then word pieces, and each wide character in two, as real vocabularies do.
    pattern = "|".join(
        [*map(re.escape, added), r" ?[A-Za-z]{1,6}", r' ?[{}\[\]",:]{1,2}', r"\n+", "."]
    )
    encoded = []
    for text in texts:
        pieces = [piece.encode() for piece in re.findall(pattern, text)]
        halves = [
            h for p in pieces for h in ((p,) if p.isascii() or len(p) < 3 else (p[:2], p[2:]))
        ]
        encoded.append(
            [tokens.setdefault(half, Token(len(tokens) + 1, half)).id for half in halves]
        )
    return TokenTable("word pieces", {token.id: token for token in tokens.values()}), encoded
