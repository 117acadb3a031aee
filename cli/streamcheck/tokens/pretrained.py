"""Loads a transformers tokenizer. Code that comes with a model is never run."""

import os
from array import array
from collections.abc import Iterable
from functools import cache, partial
from importlib.util import find_spec
from itertools import accumulate
from pathlib import Path

from msgspec import Struct

from streamcheck.errors import StreamcheckError
from streamcheck.model.tokens import TokenTable, UserTokenizer
from streamcheck.model.wording import shorten
from streamcheck.tokens.remembering import remembered
from streamcheck_parsers import token_bytes
from streamcheck_parsers.boundary import Token
from streamcheck_parsers.token_bytes import PretrainedVocabulary


class WholeVocabulary(Struct, frozen=True):
    """All that decoding needs of a tokenizer, as plain data."""

    source: str
    end_token: str | None
    added: dict[int, Token]
    joined: bytes
    """The bytes of all the tokens, in order. They load much faster than a list of them would."""
    offsets: bytes
    """An `array` of where each token starts in `joined`, and then where the last one ends."""

    def look_up(self, ids: Iterable[int]) -> list[Token]:
        """Return one token for each distinct ID, skipping IDs that are not in the vocabulary."""
        joined, offsets = self.joined, array("I", self.offsets)
        return [
            self.added.get(i) or Token(i, joined[offsets[i] : offsets[i + 1]])
            for i in dict.fromkeys(ids)
            if i in self.added or 0 <= i < len(offsets) - 1
        ]


def open_user_tokenizer(name: str) -> tuple[UserTokenizer, TokenTable]:
    """Load the tokenizer that `--tokenizer` names, with a new table of its added tokens."""
    vocabulary = load_vocabulary(name)
    table = TokenTable(vocabulary.source)
    table.add(vocabulary.added.values())
    encode = partial(_tokens_of, name)
    return UserTokenizer(location_of(name), encode, vocabulary.end_token), table


def _tokens_of(name: str, text: str) -> list[Token]:
    return load_tokenizer(name).tokens_of(text)


@cache
def load_vocabulary(name: str) -> WholeVocabulary:
    """Return the bytes of all a tokenizer's tokens. Only the first time is the tokenizer loaded."""

    def read_all() -> WholeVocabulary:
        real = load_tokenizer(name)
        added = {token.id: token for token in real.added_tokens()}
        data = [token.data or b"" for token in real.look_up(range(real.size))]
        offsets = array("I", accumulate(map(len, data), initial=0)).tobytes()
        return WholeVocabulary(real.source, real.end_token, added, b"".join(data), offsets)

    transformers = find_spec("transformers")
    code = map(Path, [__file__, token_bytes.__file__, str(transformers and transformers.origin)])
    vocabulary = remembered("vocabulary", location_of(name), code, WholeVocabulary, read_all)
    assert vocabulary
    return vocabulary


@cache
def load_tokenizer(name: str) -> PretrainedVocabulary:
    """Load from a folder, from a file in it, or by name from the Hugging Face Hub."""
    location = location_of(name)
    is_local = os.path.isdir(location)  # noqa: PTH112 - pathlib can raise for an odd name.
    if not is_local and name.startswith(("/", ".", "~")):
        raise StreamcheckError(f"cannot load the tokenizer {name}: no such folder: check the path")
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")  # Its threads do not survive a fork.
    from transformers import AutoTokenizer

    try:
        tokenizer = AutoTokenizer.from_pretrained(location, trust_remote_code=False)
        # Recordings get shared, so they hold a folder's name and not its path.
        return PretrainedVocabulary(tokenizer, Path(location).name if is_local else name)
    except Exception as error:  # transformers raises many types, and the user's fix is the same.
        reason = shorten(str(error).strip().partition("\n")[0], 200)
        raise StreamcheckError(f"cannot load the tokenizer {name}: {reason}") from error


def location_of(name: str) -> str:
    """Return the folder that a path names, or that holds the file. A Hub name stays as it is."""
    path = os.path.abspath(os.path.expanduser(name))  # noqa: PTH100, PTH111 - These never raise.
    folder = str(Path(path).parent) if os.path.isfile(path) else path  # noqa: PTH113
    return folder if os.path.isdir(folder) else name  # noqa: PTH112
