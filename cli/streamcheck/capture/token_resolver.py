"""Gets each token's bytes, from the best source that works."""

import os
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain
from operator import methodcaller

from streamcheck.capture.server import Model, Server
from streamcheck.errors import StreamcheckError
from streamcheck.model.stream import Chunk
from streamcheck.model.tokens import TokenTable
from streamcheck.tokens.pretrained import load_tokenizer
from streamcheck.tokens.server_vocabulary import ServerVocabulary
from streamcheck.tokens.vocabulary import Vocabulary
from streamcheck_parsers.boundary import Token
from streamcheck_parsers.family_table import FamilyTable

_PROBE = "Which tokenizer is this? <think> 12345 日本語 🦀\n\n    indented"


class TokenResolver:
    def __init__(
        self, server: Server, model: Model, tokenizer: str | None, families: FamilyTable
    ) -> None:
        self.table = TokenTable()
        self.missing = False
        self.keep: Callable[[str, list[Token]], None] = lambda *_: None
        """Gets the tokens that are new, and their source."""
        self.problem = ""
        """Why the last source failed."""
        self._vocabulary: Vocabulary | None = None
        self._sources = _sources(server, model, families)
        if tokenizer is not None:
            self._vocabulary = load_tokenizer(tokenizer)
        elif model.root:  # vLLM or SGLang, so IDs will come: import before they do.
            self._next_source()

    def spell(self, ids: Sequence[int]) -> None:
        """Given all the IDs of one text, since some parts of characters need their neighbours."""
        if self.table.unknown(ids):
            self._record(methodcaller("look_up_together", ids))

    def follow(self, chunks: Sequence[Chunk]) -> None:
        """Record the tokens that are new, as far as each can be told by itself."""
        if unknown := self.table.unknown(chain.from_iterable(token_ids(chunks).values())):
            self._record(methodcaller("look_up", sorted(unknown)))

    def finish(self, chunks: Sequence[Chunk]) -> None:
        """Given all the chunks, record the rest."""
        for choice, ids in token_ids(chunks).items():
            self.spell(ids)
            self.missing |= choice is not None and bool(self.table.unknown(ids))

    def _record(self, ask: Callable[[Vocabulary], list[Token]]) -> None:
        while vocabulary := self._vocabulary or self._next_source():
            try:
                added = [] if self.table.source else vocabulary.added_tokens()
                found = {token.id: token for token in [*ask(vocabulary), *added]}
            except (StreamcheckError, ValueError) as error:
                self.problem, self._vocabulary = str(error), None
                continue
            new = [found[token_id] for token_id in sorted(self.table.unknown(found))]
            self.table.source = vocabulary.source
            self.table.add(new)
            self.keep(vocabulary.source, new)
            return

    def _next_source(self) -> Vocabulary | None:
        for source in self._sources:
            try:
                self._vocabulary = source()
                break
            except (StreamcheckError, ValueError) as error:
                self.problem = str(error)
        return self._vocabulary


def token_ids(chunks: Sequence[Chunk]) -> dict[int | None, list[int]]:
    """Return the IDs of each choice, and under None the prompt's."""
    texts: dict[int | None, list[int]] = {}
    for chunk in chunks:
        if chunk.prompt_ids:
            texts[None] = list(chunk.prompt_ids)
        for part in chunk.choices:
            texts.setdefault(part.choice, []).extend(part.token_ids or ())
        for choice, ids in enumerate(chunk.final_ids or ()):
            texts[choice] = list(ids)
    return texts


def _sources(
    server: Server, model: Model, families: FamilyTable
) -> Iterator[Callable[[], Vocabulary]]:
    tokenize = partial(server.tokenize, model.name)
    name = model.root or model.name
    # A bare name is a nickname, and a folder that is not here is on the server's own machine.
    if os.path.isdir(name) or (name.count("/") == 1 and name[0] not in "/.~"):  # noqa: PTH112
        yield partial(_named_tokenizer, name, tokenize)
    yield partial(ServerVocabulary, tokenize, partial(server.detokenize, model.name), families)


def _named_tokenizer(name: str, tokenize: Callable[[str], list[int]]) -> Vocabulary:
    vocabulary = load_tokenizer(name)
    try:
        theirs = tokenize(_PROBE)
    except StreamcheckError:
        return vocabulary
    if theirs != vocabulary.encode(_PROBE):
        raise StreamcheckError(f"the server does not tokenize as {name} does")
    return vocabulary
