"""What is known about token IDs. Tokens are kept as bytes, since a character can span several."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from msgspec import Struct, field

from streamcheck_parsers.boundary import Token


class Prompt(NamedTuple):
    """The rendered prompt that the model continued."""

    ids: Sequence[int] = ()
    text: str | None = None
    """None if the IDs, or their bytes, are not known."""


class UserTokenizer(NamedTuple):
    """The tokenizer that the user named with `--tokenizer`."""

    location: str
    """A folder, or a name on the Hugging Face Hub."""
    encode: Callable[[str], list[Token]]
    end_token: str | None = None


class TokenTable(Struct):
    """The bytes of each token ID seen so far. A capture adds to it as new IDs arrive."""

    source: str | None = None
    """Where the bytes came from, in words for the user."""
    by_id: dict[int, Token] = field(default_factory=dict)

    def __getitem__(self, token_id: int) -> Token:
        """Return the token, which has no bytes if its ID is unknown."""
        return self.by_id.get(token_id) or Token(token_id, None)

    def add(self, tokens: Iterable[Token]) -> None:
        self.by_id.update((token.id, token) for token in tokens)

    def unknown(self, ids: Iterable[int]) -> set[int]:
        return set(ids) - self.by_id.keys()

    def decode(self, ids: Sequence[int]) -> str:
        """Return the text of these IDs, special tokens included and unknown ones left out."""
        known = filter(None, map(self.by_id.get, ids))
        return b"".join([token.data or b"" for token in known]).decode(errors="replace")

    def decode_prompt(self, ids: Sequence[int]) -> Prompt:
        """Parsers read the end of a prompt, so its text counts only if its last token is known."""
        return Prompt(ids, self.decode(ids) if ids and ids[-1] in self.by_id else None)

    def special_texts(self) -> frozenset[str]:
        return frozenset(token.text for token in self.by_id.values() if token.special)
