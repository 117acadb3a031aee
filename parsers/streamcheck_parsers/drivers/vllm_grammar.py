"""Checks a reply against the grammar that vLLM's parsers have put in its request.

Even under `tool_choice: auto`, some tool parsers make the engine sample only the tokens that a
grammar allows. A reply that the grammar forbids can be replayed, but no server would generate it.
"""

from collections.abc import Sequence
from typing import Any


def allows(
    request: Any, tokenizer: Any, parser: Any, prompt_ids: Sequence[int], token_ids: Sequence[int]
) -> bool:
    """`request` is the one that `parser` has adjusted. `token_ids` lack the stop token."""
    from vllm.utils.mistral import is_mistral_tokenizer

    constraint = request.structured_outputs
    if constraint and constraint.grammar and is_mistral_tokenizer(tokenizer):
        return _mistral_grammar_allows(constraint.grammar, tokenizer, token_ids)
    if constraint and constraint.structural_tag:
        start = _end_of_reasoning(parser, tokenizer, prompt_ids, token_ids)
        # The marker of a call can itself end the reasoning, and is then part of the answer.
        answers = (token_ids[start:], token_ids[max(start - 1, 0) :])
        return _structural_tag_allows_any(constraint.structural_tag, tokenizer, answers)
    return True


def _mistral_grammar_allows(grammar: str, tokenizer: Any, token_ids: Sequence[int]) -> bool:
    """Mistral's grammar covers the reasoning too, so it applies from the first token."""
    import llguidance

    compiled = llguidance.grammar_from("grammar", grammar)
    matcher = llguidance.LLMatcher(tokenizer.llg_tokenizer, compiled, log_level=0)
    return bool(matcher.try_consume_tokens(list(token_ids)) == len(token_ids))


def _structural_tag_allows_any(tag: str, tokenizer: Any, answers: Sequence[Sequence[int]]) -> bool:
    import xgrammar

    # The matcher must know some stop token, although none of these answers has one.
    unused_id = max(tokenizer.get_vocab().values()) + 1
    vocabulary = xgrammar.TokenizerInfo.from_huggingface(
        tokenizer, vocab_size=unused_id + 1, stop_token_ids=[unused_id]
    )
    compiled = xgrammar.GrammarCompiler(vocabulary).compile_structural_tag(tag)
    return any(all(map(xgrammar.GrammarMatcher(compiled).accept_token, ids)) for ids in answers)


def _end_of_reasoning(
    parser: Any, tokenizer: Any, prompt_ids: Sequence[int], token_ids: Sequence[int]
) -> int:
    """Return how many tokens the engine samples freely before it starts to apply the grammar."""
    if not (parser and parser.reasoning_parser):
        return 0
    marker_ids = set(tokenizer.get_added_vocab().values())
    after_markers = (count for count, each in enumerate(token_ids, 1) if each in marker_ids)
    for count in (0, *after_markers):
        if parser.reasoning_parser.is_reasoning_end([*prompt_ids, *token_ids[:count]]):
            return count
    return len(token_ids)
