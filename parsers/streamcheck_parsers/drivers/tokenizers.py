"""The tokenizer that an engine's parser is given: the real one, or a stand-in.

Parsers use their tokenizer to look markers up and to decode the IDs that they are handed. The
recorded tokens are enough for both.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import count
from typing import Any

from streamcheck_parsers.boundary import ParserContext, Token, Unreplayable
from streamcheck_parsers.token_bytes import BYTE_TO_UNICODE

_UNKNOWN = "<|streamcheck_unknown|>"


def tokenizer_for(context: ParserContext, load: Callable[[str], Any]) -> Any:
    if context.tokenizer is None:
        return _build_stand_in(tuple(context.vocabulary), tuple(context.extra_markers))
    return _load_real(load, context.tokenizer)


def load_pretrained(name: str) -> Any:
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(name, trust_remote_code=False)


@lru_cache(maxsize=4)
def _load_real(load: Callable[[str], Any], name: str) -> Any:
    try:
        return load(name)
    except Exception as error:
        reason = str(error).strip().partition("\n")[0]
        raise Unreplayable(f"cannot load the tokenizer {name}: {reason}") from error


@lru_cache(maxsize=4)
def _build_stand_in(tokens: Sequence[Token], extra_markers: Sequence[str]) -> Any:
    """A real transformers tokenizer whose vocabulary is the recorded tokens, at their own IDs."""
    from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    vocabulary = {
        token.text
        if token.added
        else "".join(BYTE_TO_UNICODE[byte] for byte in token.data): token.id
        for token in tokens
        if token.data
    }
    unused = count(max(vocabulary.values(), default=0) + 1)
    for entry in (*extra_markers, *BYTE_TO_UNICODE, _UNKNOWN):
        if entry not in vocabulary:
            vocabulary[entry] = next(unused)
    # The BPE merges are unknown. WordPiece needs none: it takes the longest token that matches.
    model = models.WordPiece(
        vocabulary, unk_token=_UNKNOWN, continuing_subword_prefix="", max_input_chars_per_word=1000
    )
    built = Tokenizer(model)
    built.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    built.decoder = decoders.ByteLevel()
    added = dict.fromkeys(extra_markers, False) | {t.text: t.special for t in tokens if t.added}
    built.add_tokens(
        [AddedToken(t, special=special, normalized=False) for t, special in added.items()]
    )
    wrap: Any = PreTrainedTokenizerFast
    stand_in = wrap(tokenizer_object=built, clean_up_tokenization_spaces=False)
    # Hunyuan's parsers look in the tokenizer's config for the suffix that all its markers have.
    if suffixed := next((token for token in added if token.startswith("</think:")), None):
        stand_in.init_kwargs["token_suffix"] = suffixed.removeprefix("</think").removesuffix(">")
    # The Rust tokenizer is slow to return its vocabulary, and every new parser asks for it.
    stand_in.get_vocab = lambda: vocabulary
    return stand_in
