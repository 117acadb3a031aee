"""Token bytes from a server's `/detokenize`, which gives text and so mangles a part of a character.

Many tokens are asked for at once, with a separator between them. Tokens that hold part of a
character are decoded together, and the bytes of that text are then shared out among them.
"""

from collections.abc import Callable, Sequence
from itertools import groupby

from streamcheck.judge.tokenizing import looks_special
from streamcheck.model.tokens import TokenTable
from streamcheck_parsers.boundary import Token
from streamcheck_parsers.families import MARKERS

SEPARATOR = "Qz7Xk"
_BATCH = 2000
_LONGEST_GROUP = 6
_LOST = "\ufffd"


class Served:
    source = "the server's /detokenize"

    def __init__(
        self, tokenize: Callable[[str], list[int]], detokenize: Callable[[list[int]], str]
    ) -> None:
        self._tokenize = tokenize
        self._detokenize = detokenize
        self._separator = tokenize(SEPARATOR)
        # After another token, a SentencePiece separator keeps the space that it starts with.
        self._lead = detokenize(self._separator)
        self._between = detokenize(self._separator * 2).removeprefix(self._lead)
        if SEPARATOR not in self._between:
            raise ValueError("/detokenize does not undo /tokenize")
        self._alone: dict[int, str] = {}

    def added_tokens(self) -> list[Token]:
        spelled = {marker: self._tokenize(marker) for marker in sorted(MARKERS)}
        return [_whole(ids[0], marker) for marker, ids in spelled.items() if len(ids) == 1]

    def look_up(self, ids: Sequence[int]) -> list[Token]:
        new = [token_id for token_id in dict.fromkeys(ids) if token_id not in self._alone]
        self._alone.update(zip(new, self._decode_each([[i] for i in new]), strict=True))
        return [
            _whole(i, self._alone[i]) for i in dict.fromkeys(ids) if _LOST not in self._alone[i]
        ]

    def look_up_together(self, ids: Sequence[int]) -> list[Token]:
        tokens = {token.id: token for token in self.look_up(ids)}
        grouped = groupby(ids, key=tokens.__contains__)
        texts = self._characters({tuple(run) for whole, run in grouped if not whole})
        for run, text in texts.items():
            shares = share_out(text.encode(), [self._alone[token_id] for token_id in run])
            for token_id, data in zip(run, shares, strict=False):
                # A character that the reply never finished leaves U+FFFD: any other sight is
                # better.
                if token_id not in tokens or _LOST.encode() not in data:
                    tokens[token_id] = Token(token_id, data)
        # A run can at times be cut in two ways. Better no bytes than ones that misspell another.
        table = TokenTable(by_id=tokens)
        doubtful = {i for run, text in texts.items() if table.decode(run) != text for i in run}
        return [token for token in tokens.values() if token.id not in doubtful]

    def _characters(self, runs: set[tuple[int, ...]]) -> dict[tuple[int, ...], str]:
        """Cut runs of partial tokens into the shortest groups that decode, and give their text.

        Alone, each such token is just U+FFFD, so only this tells how many make up a character.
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
                candidates = (run[at : at + n] for n in sizes)
                groups.append(next((g for g in candidates if _LOST not in decoded[g]), run[at:]))
                at += len(groups[-1])
        groups = list(dict.fromkeys(groups))
        return dict(zip(groups, self._decode_each(groups), strict=True))

    def _decode_each(self, groups: Sequence[Sequence[int]]) -> list[str]:
        texts: list[str] = []
        for start in range(0, len(groups), _BATCH):
            ids = [
                i for group in groups[start : start + _BATCH] for i in (*group, *self._separator)
            ]
            text = self._detokenize([*self._separator, *ids]).removeprefix(self._lead)
            texts += text.split(self._between)[:-1]
        return texts


def _whole(token_id: int, text: str) -> Token:
    special = looks_special(text)  # The endpoints do not say.
    return Token(token_id, text.encode(), added=special or text in MARKERS, special=special)


def share_out(data: bytes, alone: Sequence[str]) -> list[bytes]:
    """Cut `data` so that each share, decoded by itself, gives its entry of `alone`.

    Only the U+FFFD that ends a share is in doubt: it stands for one to three bytes. Returns no
    shares if there is no such cut.
    """
    came_from: list[dict[int, int]] = [{0: 0}]
    for text in alone:
        shortest = len(text.replace(_LOST, "?").encode())
        longest = len(text.encode())
        came_from.append(
            {
                end: start
                for start in came_from[-1]
                for end in range(start + shortest, min(start + longest, len(data)) + 1)
                if data[start:end].decode(errors="replace") == text
            }
        )
    if len(data) not in came_from[-1]:
        return []
    shares, end = [], len(data)
    for starts in reversed(came_from[1:]):
        shares.append(data[starts[end] : end])
        end = starts[end]
    return shares[::-1]
