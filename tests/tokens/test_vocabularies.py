"""Both sources must give each token's true bytes, for both kinds of vocabulary."""

import string
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer, decoders, models, normalizers

from streamcheck.model.tokens import TokenTable
from streamcheck.tokens.pretrained import load_tokenizer
from streamcheck.tokens.server_vocabulary import SEPARATOR, ServerVocabulary, divide_bytes
from tests.streams import FAMILIES

TEXT = "The tide 日本語 turns 🦀🦀 é\n"


@pytest.fixture
def sentencepiece():
    """A SentencePiece tokenizer: ▁ for a space, one added before each text, and byte fallback."""
    pieces = [
        *(f"<0x{byte:02X}>" for byte in range(256)),
        "▁",
        *string.ascii_letters,
        *string.digits,
        "▁t",
    ]
    built = Tokenizer(
        models.BPE({p: n for n, p in enumerate(pieces)}, [("▁", "t")], byte_fallback=True)
    )
    built.normalizer = normalizers.Sequence(
        [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
    )
    steps = [
        decoders.Replace("▁", " "),
        decoders.ByteFallback(),
        decoders.Fuse(),
        decoders.Strip(" ", 1, 0),
    ]
    built.decoder = decoders.Sequence(steps)
    return built


def served(tokenizer, _):
    return ServerVocabulary(
        lambda text: tokenizer.encode(text).ids, lambda ids: tokenizer.decode(ids, False), FAMILIES
    )


def pretrained(tokenizer, folder):
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text('{"tokenizer_class": "PreTrainedTokenizerFast"}')
    return load_tokenizer(str(folder))


@pytest.mark.parametrize("source", [served, pretrained])
@pytest.mark.parametrize(("kind", "lead"), [("tokenizer", ""), ("sentencepiece", " ")])
def test_token_bytes_add_up_to_the_text(request, tmp_path, source, kind, lead):
    tokenizer = request.getfixturevalue(kind)
    ids = tokenizer.encode(TEXT).ids
    table = TokenTable()
    table.add(source(tokenizer, tmp_path).look_up_together(ids))
    assert table.decode(ids) == lead + TEXT


def test_neighbouring_characters_that_are_tokenized_differently():
    pieces = [b"\xf0\x9f", b"\x8c", b"\x85", b"\xa6", b"\x80", SEPARATOR.encode()]
    source = ServerVocabulary(
        lambda _: [5],
        lambda ids: b"".join(pieces[i] for i in ids).decode(errors="replace"),
        FAMILIES,
    )
    tokens = sorted(source.look_up_together([0, 1, 2, 0, 3, 4]))
    assert [token.data for token in tokens] == pieces[:5]


@pytest.mark.parametrize("source", [served, pretrained])
def test_markers_and_special_tokens_are_told_apart(tokenizer, tmp_path, source):
    tokens = source(tokenizer, tmp_path).look_up(tokenizer.encode("a</think><|im_end|>").ids)
    assert [token[2:] for token in tokens] == [(False, False), (True, False), (True, True)]


@given(
    st.text(st.characters(exclude_characters="\ufffd", exclude_categories=["Cs"]), min_size=1),
    st.data(),
)
def test_bytes_are_shared_out_so_that_each_share_decodes_as_its_token_does(text, data):
    whole = text.encode()
    edges = sorted({0, len(whole), *data.draw(st.lists(st.integers(0, len(whole))))})
    shares = [whole[start:end] for start, end in pairwise(edges)]
    alone = [share.decode(errors="replace") for share in shares]
    found = divide_bytes(whole, alone)
    assert b"".join(found) == whole
    assert [share.decode(errors="replace") for share in found] == alone
