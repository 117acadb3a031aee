"""Gets token bytes from a server's `/detokenize` endpoint, for when no tokenizer is at hand.

The endpoint returns one text for a list of IDs. To look up many tokens in one request, a separator
is put between them. A token that holds only part of a character comes back as U+FFFD, so such
tokens are decoded together, and the bytes of the result are then divided among them.
"""

from collections.abc import Callable, Sequence
from itertools import groupby

from streamcheck.model.tokens import TokenTable
from streamcheck.tokens.pieces import SENTENCEPIECE_SPACE, decode_pieces
from streamcheck_parsers.boundary import Token
from streamcheck_parsers.family_table import FamilyTable

SEPARATOR = "Qz7Xk"
_GROUPS_PER_REQUEST = 2000
_LONGEST_GROUP = 6
_REPLACEMENT = "\ufffd"


class ServerVocabulary:
    source = "the server's /detokenize"

    def __init__(
        self,
        tokenize: Callable[[str], list[int]],
        detokenize: Callable[[list[int]], str],
        families: FamilyTable,
    ) -> None:
        self._tokenize = tokenize
        self._detokenize = detokenize
        self._families = families
        self._separator_ids = tokenize(SEPARATOR)
        # SentencePiece drops the separator's leading space at the start of a text, but not later.
        self._first_separator = detokenize(self._separator_ids)
        twice = detokenize(self._separator_ids * 2)
        self._later_separator = twice.removeprefix(self._first_separator)
        if SEPARATOR not in self._later_separator:
            raise ValueError("/detokenize does not undo /tokenize")
        self._gives_pieces = self._first_separator.startswith(SENTENCEPIECE_SPACE)
        """The endpoint joins the vocabulary's pieces, and does not decode them."""
        self._text_by_id: dict[int, str] = {}
        """What each token decodes to on its own."""

    def added_tokens(self) -> list[Token]:
        """Return the known families' markers that are single tokens. No endpoint lists them all."""
        markers = self._families.marker_tokens
        tokens = self.look_up(self._tokenize(SEPARATOR.join(sorted(markers))))
        return [token for token in tokens if token.text in markers]

    def look_up(self, ids: Sequence[int]) -> list[Token]:
        texts, distinct = self._text_by_id, dict.fromkeys(ids)
        new = [token_id for token_id in distinct if token_id not in texts]
        texts.update(zip(new, self._decode_each([[i] for i in new]), strict=True))
        return [self._token(i, texts[i]) for i in distinct if _REPLACEMENT not in texts[i]]

    def look_up_together(self, ids: Sequence[int]) -> list[Token]:
        tokens = {token.id: token for token in self.look_up(ids)}
        runs = groupby(ids, key=tokens.__contains__)
        texts = self._decode_partial_tokens({tuple(run) for is_known, run in runs if not is_known})
        for group, text in texts.items():
            pieces = divide_bytes(text.encode(), [self._text_by_id[i] for i in group])
            for token_id, data in zip(group, pieces, strict=False):
                # A character that the reply never completed gives U+FFFD. Prefer another
                # occurrence of the same token, where its character is complete.
                if token_id not in tokens or _REPLACEMENT.encode() not in data:
                    tokens[token_id] = Token(token_id, data)
        # Some groups can be divided in two ways. Drop any bytes that decode a group wrongly.
        table = TokenTable(by_id=tokens)
        wrong = {i for group, text in texts.items() if table.decode(group) != text for i in group}
        return [token for token in tokens.values() if token.id not in wrong]

    def _token(self, token_id: int, text: str) -> Token:
        special = self._families.is_special_token(text)  # The endpoints do not say.
        added = special or text in self._families.marker_tokens
        pieces = decode_pieces({0: text}, "", self._families) if self._gives_pieces else {}
        return Token(token_id, pieces.get(0, text.encode()), added, special)

    def _decode_partial_tokens(self, runs: set[tuple[int, ...]]) -> dict[tuple[int, ...], str]:
        """Split runs of partial tokens into the shortest groups that are whole characters.

        Each such token decodes to U+FFFD on its own, so groups of every size must be tried.
        """
        sizes = range(2, _LONGEST_GROUP + 1)
        windows = sorted(
            {run[at : at + n] for run in runs for at in range(len(run)) for n in sizes}
        )
        decoded = dict(zip(windows, self._decode_each(windows), strict=True))
        groups = []
        for run in sorted(runs):
            at = 0
            while at < len(run):
                tried = (run[at : at + n] for n in sizes)
                groups.append(next((g for g in tried if _REPLACEMENT not in decoded[g]), run[at:]))
                at += len(groups[-1])
        groups = list(dict.fromkeys(groups))
        return dict(zip(groups, self._decode_each(groups), strict=True))

    def _decode_each(self, groups: Sequence[Sequence[int]]) -> list[str]:
        texts: list[str] = []
        for start in range(0, len(groups), _GROUPS_PER_REQUEST):
            batch = groups[start : start + _GROUPS_PER_REQUEST]
            ids = [i for group in batch for i in (*group, *self._separator_ids)]
            text = self._detokenize([*self._separator_ids, *ids])
            texts += text.removeprefix(self._first_separator).split(self._later_separator)[:-1]
        return texts


def divide_bytes(data: bytes, texts: Sequence[str]) -> list[bytes]:
    """Divide `data` into pieces so that each piece, decoded on its own, gives its entry of `texts`.

    The only freedom is that a U+FFFD stands for one to three bytes. The result is empty if there
    is no such division.
    """
    # For each piece in turn, every offset at which it can end, and where it then starts.
    start_by_end: list[dict[int, int]] = [{0: 0}]
    for text in texts:
        shortest = len(text.replace(_REPLACEMENT, "?").encode())
        longest = len(text.encode())
        start_by_end.append(
            {
                end: start
                for start in start_by_end[-1]
                for end in range(start + shortest, min(start + longest, len(data)) + 1)
                if data[start:end].decode(errors="replace") == text
            }
        )
    if len(data) not in start_by_end[-1]:
        return []
    pieces, end = [], len(data)
    for starts in reversed(start_by_end[1:]):
        pieces.append(data[starts[end] : end])
        end = starts[end]
    return pieces[::-1]
