"""Tokenizes plain model output, so that a parser can be replayed on it."""

from collections.abc import Sequence

from streamcheck.detect.family import Clues, added_token_texts, detect_family
from streamcheck.detect.markup import call_format_in
from streamcheck.detect.unknown_markup import likely_unknown_markers
from streamcheck.errors import StreamcheckError
from streamcheck.model.generation import Generation, TokenOrigin
from streamcheck.model.inputs import RawText
from streamcheck.model.request import Request
from streamcheck.model.tokens import Prompt
from streamcheck.sources.prompts import split_off_prompt
from streamcheck.tokens.pretrained import open_user_tokenizer
from streamcheck.tokens.recover import ends_with_stop_token
from streamcheck.tokens.rewrite import guess_prompt, missing_stop_token
from streamcheck.tokens.tokenizing import Tokenizer
from streamcheck_parsers.family import Family
from streamcheck_parsers.family_table import FamilyTable
from streamcheck_parsers.parser_config import known_config

MAX_RAW_BYTES = 4 << 20
_PLAIN_END_TOKEN = "<|endoftext|>"


def read_raw(
    text: str,
    source: str,
    request: Request,
    tokenizer: str | None,
    parser_specs: Sequence[str],
    families: FamilyTable,
    prompt: str | None = None,
) -> RawText:
    """Detect the text's family, and give the text a stop token that suits it.

    The text may start with its rendered prompt. If no prompt is known, one is guessed.
    """
    # An editor may have changed the line ends, and added one at the end.
    text = text.replace("\r\n", "\n").replace("\r", "\n").rstrip("\n")
    if prompt is None:
        prompt, text = split_off_prompt(text, families)
    if not text.strip():
        raise StreamcheckError(
            "it is a prompt with no output after it" if prompt else "it is empty"
        )
    configs = (known_config(spec.rpartition(":")[2], families) for spec in parser_specs)
    unknown_markers = likely_unknown_markers(text, families)
    clues = Clues(
        families,
        text,
        prompt=prompt or "",
        vocabulary=added_token_texts(open_user_tokenizer(tokenizer)[1]) if tokenizer else (),
        preferred=[config.family for config in configs if config and config.family],
        unknown_markers=unknown_markers,
    )
    family, reason, _ = detect_family(clues)
    if not family:
        return _in_unknown_format(
            text, source, request, reason, unknown_markers, tokenizer, families
        )
    prompt = prompt or guess_prompt(family, text, thinks=not request.turns_thinking_off)
    if family.opens_reasoning(prompt) and (opener := family.thinking_on_suffix):
        text = text.removeprefix(opener).removeprefix(opener.strip())  # The prompt already has it.
    text += missing_stop_token(family, text, has_calls=call_format_in(family, text) is not None)
    return tokenize_reply(source, prompt, text, request, family, reason, tokenizer, families)


def _in_unknown_format(
    text: str,
    source: str,
    request: Request,
    reason: str,
    unknown_markers: Sequence[str],
    tokenizer_name: str | None,
    families: FamilyTable,
) -> RawText:
    """The text gets no prompt. Whatever looks like a marker is one token, and is never skipped."""
    real, real_tokens = open_user_tokenizer(tokenizer_name) if tokenizer_name else (None, None)
    stop_tokens = tuple(token for family in families for token in family.stop_tokens)
    if not text.endswith(stop_tokens):
        text += (real and real.end_token) or _PLAIN_END_TOKEN
    known = [token for token in families.marker_tokens if token in text]
    special = [token for token in (*stop_tokens, _PLAIN_END_TOKEN) if text.endswith(token)]
    markers = sorted({*unknown_markers, *known} - {*special})
    tokenizer = Tokenizer(None, families, real, real_tokens, special, markers)
    ids = tuple(tokenizer.encode(text))
    generation = Generation(
        token_ids=ids,
        table=tokenizer.table,
        prompt=Prompt(),
        origin=TokenOrigin.RAW_TEXT,
        finish_reason="stop",
        last_token_can_stop=tokenizer.table[ids[-1]].added,
        unknown_markers=tuple(unknown_markers),
    )
    return RawText(source, generation, request, None, reason, real)


def tokenize_reply(
    source: str,
    prompt: str,
    reply: str,
    request: Request,
    family: Family,
    family_reason: str,
    tokenizer_name: str | None,
    families: FamilyTable,
) -> RawText:
    """Make a generation of a reply, which must end with its stop token."""
    real, real_tokens = open_user_tokenizer(tokenizer_name) if tokenizer_name else (None, None)
    tokenizer = Tokenizer(family, families, real, real_tokens)
    encoded_prompt = tokenizer.encode_prompt(prompt)
    ids, table = tuple(tokenizer.encode(reply)), tokenizer.table
    if not table[ids[-1]].added:
        raise StreamcheckError(
            f"{tokenizer_name} is not a tokenizer of the {family.name} family: pass that of a "
            "model in this format, or none"
        )
    generation = Generation(
        token_ids=ids,
        table=table,
        prompt=encoded_prompt,
        origin=TokenOrigin.RAW_TEXT,
        finish_reason="stop",
        last_token_can_stop=ends_with_stop_token(ids, table, request, families),
    )
    return RawText(source, generation, request, family, family_reason, real)
