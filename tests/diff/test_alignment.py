"""Two faults close together, in words that resemble each other, are each found in their chunk."""

import pytest

from streamcheck import check
from tests.streams import end, found, row, stream

# Each case has the tokens, what was sent for each as reasoning (R:) or content (C:), and the damage
# that this did. The first token is in chunk 2.
CASES = [
    (
        "<think>¦at¦</think>¦then¦ then¦ turns¦ at¦ a",
        "¦R:at¦¦C:then¦¦C: turns¦C: at¦C: a to",
        [("lost-text", 6), ("extra-text", 9)],
    ),
    (
        "<think>¦it¦ tide¦</think>¦in¦ the¦ ten",
        "¦R:it¦R: tide¦¦¦C: the tie¦C: ten",
        [("lost-text", 6), ("extra-text", 7)],
    ),
    (
        "<think>¦tide¦ then¦ ten¦</think>¦a",
        "¦¦R: the¦R: ten¦¦C:a",
        [("lost-text", 3), ("lost-text", 4)],
    ),
    ("<think>¦at¦</think>¦then", "¦R:t¦C:</t¦C:then", [("lost-text", 3), ("marker-leak", 4)]),
    (
        "<think>¦tide¦</think>¦a¦ tide¦ is",
        "¦R:tide¦C:nk>¦C:a tie¦C: tide¦C: is",
        [("marker-leak", 4), ("extra-text", 5)],
    ),
    (
        "<think>¦tide¦ tide¦ turns¦ at¦</think>¦the",
        "R:nk>¦R:ide¦R: tide¦R: turns¦R: at¦¦C:the",
        [("marker-leak", 2), ("lost-text", 3)],
    ),
    (
        "<think>¦tide¦ is¦ the¦</think>¦at",
        "¦R:tide¦C: is¦R: the¦C:</t¦C:at",
        [("misrouted-text", 4), ("marker-leak", 6)],
    ),
    (
        "<think>¦ten¦ ten¦</think>¦then¦ at",
        "¦R:te¦R: ten to¦¦C:then¦C: at",
        [("lost-text", 3), ("extra-text", 4)],
    ),
    (
        "<think>¦the¦ ten¦</think>¦a¦ at",
        "¦R:the¦R: ten¦¦¦C: at no",
        [("lost-text", 6), ("extra-text", 7)],
    ),
    (
        "<think>¦ten¦ then¦</think>¦it¦ the¦ is¦ then",
        "¦¦C: then¦¦C:it¦C: the¦C: is¦C: then",
        [("lost-text", 3), ("misrouted-text", 4)],
    ),
]


@pytest.mark.parametrize(("tokens", "deltas", "expected"), CASES)
def test_each_fault_is_found_where_it_was_made(tokens, deltas, expected):
    rows = [
        row([token], r=sent[2:]) if sent.startswith("R:") else row([token], c=sent[2:])
        for token, sent in zip(tokens.split("¦"), deltas.split("¦"), strict=True)
    ]
    report = check(stream(*rows, end()), server_parser="qwen3")
    assert [(rule, chunk) for rule, _, chunk in found(report)] == expected
