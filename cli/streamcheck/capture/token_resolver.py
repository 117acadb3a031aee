"""Finds the bytes of a stream's token IDs, so that its recording needs no tokenizer."""

import os
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain

from streamcheck.capture.server import ServedModel, Server
from streamcheck.errors import StreamcheckError
from streamcheck.model.stream import Chunk
from streamcheck.model.tokens import TokenTable
from streamcheck.tokens.pretrained import load_tokenizer
from streamcheck.tokens.server_vocabulary import ServerVocabulary
from streamcheck.tokens.vocabulary import Vocabulary
from streamcheck_parsers.boundary import Token
from streamcheck_parsers.family_table import FamilyTable
from streamcheck_parsers.token_bytes import PretrainedVocabulary

_PROBE_TEXT = "Which tokenizer is this? <think> 12345 日本語 🦀\n\n    indented"


class TokenResolver:
    """Fills `table` with the tokens for the IDs that it is given.

    The sources are `--tokenizer`, the tokenizer of the model that the server names, and the
    server's `/detokenize`, in that order. When a source fails, the next one takes over. If they all
    fail, the IDs stay unresolved and nothing is raised, since the stream is still worth recording.
    """

    def __init__(
        self, server: Server, model: ServedModel, tokenizer: str | None, families: FamilyTable
    ) -> None:
        self.table = TokenTable()
        self.has_unresolved_ids = False
        """Whether `resolve_all` has left a generated token unresolved."""
        self.on_new_tokens: Callable[[str, list[Token]], None] = lambda *_: None
        """Called with the name of the source, and the tokens that were just added to `table`."""
        self.last_error = ""
        self._vocabulary: Vocabulary | None = None
        self._location = tokenizer or model.root or model.name
        self._loaders = _vocabulary_loaders(server, model, families)
        if tokenizer is not None:
            self._vocabulary = load_tokenizer(tokenizer)
        elif model.root:
            # Only vLLM and SGLang give a root, and both send IDs. Loading a tokenizer is slow, so
            # it is done before the stream starts.
            self._load_next_vocabulary()

    @property
    def model_files(self) -> str | None:
        """The folder or the Hub name of the tokenizer, unless only the server can be asked."""
        return self._location if isinstance(self._vocabulary, PretrainedVocabulary) else None

    def resolve_sequence(self, ids: Sequence[int]) -> None:
        """Resolve all the IDs of one text, given in order.

        A token that holds only part of a character may need its neighbours to be resolved.
        """
        if self.table.unknown(ids):
            self._add_tokens(lambda vocabulary: vocabulary.look_up_together(ids))

    def resolve_new_chunks(self, chunks: Sequence[Chunk]) -> None:
        """While the stream is arriving, resolve the IDs that do not need their neighbours."""
        if unknown := self.table.unknown(chain.from_iterable(token_ids_by_choice(chunks).values())):
            self._add_tokens(lambda vocabulary: vocabulary.look_up(sorted(unknown)))

    def resolve_all(self, chunks: Sequence[Chunk]) -> None:
        """Resolve the remaining IDs, given all the chunks of a stream that has ended."""
        for choice, ids in token_ids_by_choice(chunks).items():
            self.resolve_sequence(ids)
            if choice is not None and self.table.unknown(ids):
                self.has_unresolved_ids = True

    def _add_tokens(self, look_up: Callable[[Vocabulary], list[Token]]) -> None:
        while vocabulary := self._vocabulary or self._load_next_vocabulary():
            try:
                # The first look-up also brings in all of the vocabulary's added tokens.
                added = [] if self.table.source else vocabulary.added_tokens()
                found = {token.id: token for token in [*look_up(vocabulary), *added]}
            except (StreamcheckError, ValueError) as error:
                self.last_error, self._vocabulary = str(error), None
                continue
            new = [found[token_id] for token_id in sorted(self.table.unknown(found))]
            self.table.source = vocabulary.source
            self.table.add(new)
            self.on_new_tokens(vocabulary.source, new)
            return

    def _load_next_vocabulary(self) -> Vocabulary | None:
        for load in self._loaders:
            try:
                self._vocabulary = load()
                break
            except (StreamcheckError, ValueError) as error:
                self.last_error = str(error)
        return self._vocabulary


def token_ids_by_choice(chunks: Sequence[Chunk]) -> dict[int | None, list[int]]:
    """Return the token IDs of each choice. The prompt's IDs are under the key None."""
    by_choice: dict[int | None, list[int]] = {}
    for chunk in chunks:
        if chunk.prompt_ids:
            by_choice[None] = list(chunk.prompt_ids)
        for chunk_choice in chunk.choices:
            by_choice.setdefault(chunk_choice.choice, []).extend(chunk_choice.token_ids or ())
        for choice, ids in enumerate(chunk.final_ids or ()):
            by_choice[choice] = list(ids)
    return by_choice


def _vocabulary_loaders(
    server: Server, model: ServedModel, families: FamilyTable
) -> Iterator[Callable[[], Vocabulary]]:
    server_tokenize = partial(server.tokenize, model.name)
    name = model.root or model.name
    # Nothing else can be loaded here: a name with no slash is only the server's alias, and a path
    # that does not exist here is on the server's machine.
    is_hub_name = name.count("/") == 1 and name[0] not in "/.~"
    if os.path.isdir(name) or is_hub_name:  # noqa: PTH112
        yield partial(_load_matching_tokenizer, name, server_tokenize)
    server_detokenize = partial(server.detokenize, model.name)
    yield partial(ServerVocabulary, server_tokenize, server_detokenize, families)


def _load_matching_tokenizer(name: str, server_tokenize: Callable[[str], list[int]]) -> Vocabulary:
    """Load a tokenizer, and reject it if the server is seen to tokenize differently."""
    vocabulary = load_tokenizer(name)
    try:
        server_ids = server_tokenize(_PROBE_TEXT)
    except StreamcheckError:
        return vocabulary
    if server_ids != vocabulary.encode(_PROBE_TEXT):
        raise StreamcheckError(f"the server does not tokenize as {name} does")
    return vocabulary
