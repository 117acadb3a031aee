"""Makes a stream of plain model output, one token a step."""

from collections.abc import Collection, Sequence
from contextlib import suppress

from streamcheck.errors import StreamcheckError
from streamcheck.judge.detection import Clues, Detected, detect, written_call
from streamcheck.judge.generation import Spelling
from streamcheck.judge.token_sources import prompt_for, stop_token
from streamcheck.judge.tokenizing import Tokenizer
from streamcheck.model.request import Request
from streamcheck.model.stream import Chunk, Local, Part, Stream
from streamcheck.model.tokens import TokenTable
from streamcheck.vocabulary.pretrained import load_tokenizer, tokenizer_location
from streamcheck_parsers.boundary import Delta
from streamcheck_parsers.families import FAMILIES
from streamcheck_parsers.family import Family
from streamcheck_parsers.setups import SpecError, resolve

MAX_RAW_BYTES = 4 << 20


def families_named(specs: Sequence[str]) -> list[Family]:
    families = []
    for spec in specs:
        with suppress(SpecError):
            families.append(resolve(spec.rpartition(":")[2]).family)
    return [family for family in families if family]


def read_raw(
    text: str,
    source: str,
    request: Request,
    tokenizer: str | None,
    preferred: Collection[Family],
) -> Stream:
    # An editor may have changed the line ends, and added the last one.
    text = text.replace("\r\n", "\n").replace("\r", "\n").rstrip("\n")
    if not text.strip():
        raise StreamcheckError("it is empty")
    vocabulary = load_tokenizer(tokenizer).added_tokens() if tokenizer else []
    clues = Clues(text, vocabulary={token.text for token in vocabulary}, preferred=preferred)
    detected = detect(clues)
    family = detected.family or FAMILIES[0]
    prompt = prompt_for(family, text, thinks=not request.turns_thinking_off)
    if family.opens_reasoning(prompt) and family.thinking:  # It is in the prompt already.
        text = text.removeprefix(family.thinking).removeprefix(family.thinking.strip())
    why = detected.why if detected.family else "nothing: the text has no known marker"
    called = written_call(family, text)[0] is not None
    text += stop_token(family, text, called=called)
    return as_stream(
        source, Detected(family, why), prompt, text, request, tokenizer, "plain output"
    )


def as_stream(
    source: str,
    detected: Detected,
    prompt: str,
    reply: str,
    request: Request,
    tokenizer: str | None,
    origin: str,
) -> Stream:
    """The reply ends with its stop token."""
    family, why = detected
    assert family
    cutter = Tokenizer(family, real_tokens(tokenizer) if tokenizer else TokenTable())
    prompt_ids, ids, table = cutter.cut(prompt), cutter.cut(reply), cutter.table
    if not table[ids[-1]].added:
        raise StreamcheckError(f"{tokenizer} is not a tokenizer of the {family.name} family")
    stream = Stream(source, [], request, table, recorded=True, written_as=(family.name, why))
    stream.tokenizer = tokenizer and tokenizer_location(tokenizer)
    stream.local = Local(prompt_ids, False, None, origin)
    texts = Spelling([table[token_id] for token_id in ids[:-1]]).texts
    for number, (token_id, text) in enumerate(zip(ids, [*texts, ""], strict=True), 1):
        finish = "stop" if number == len(ids) else None
        part = Part(number, 0, Delta(content=text), (token_id,), finish)
        stream.chunks.append(Chunk(number, (part,)))
    return stream


def real_tokens(tokenizer: str) -> TokenTable:
    """Return a table of the tokenizer's added tokens, which can also cut text into more."""
    vocabulary = load_tokenizer(tokenizer)
    table = TokenTable(vocabulary.source, encode=vocabulary.tokens_of)
    table.add(vocabulary.added_tokens())
    return table
