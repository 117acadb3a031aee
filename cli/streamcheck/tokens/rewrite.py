"""Guesses tokens for a stream that has none, by writing its reply back into a family's markup.

The result is a reply that the model could have generated, not the one that it did. So it is used
to replay parsers, and never to check the server.
"""

import json
from collections.abc import Sequence

from streamcheck.detect.markup import opener_in_prompt
from streamcheck.model.arguments import json_object
from streamcheck.model.generation import TokenOrigin
from streamcheck.model.output import Output
from streamcheck.model.recovered import RecoveredTokens
from streamcheck.model.stream import Stream
from streamcheck.tokens.assigning import AssignedTokens, assign_to_chunks
from streamcheck.tokens.recover import to_generations
from streamcheck.tokens.tokenizing import Tokenizer
from streamcheck_parsers.family import Family
from streamcheck_parsers.family_table import FamilyTable
from streamcheck_parsers.parser_config import ParserConfig
from streamcheck_parsers.writing import Call, write_prompt, write_reply


def tokens_from_deltas(
    stream: Stream, outputs: Sequence[Output], config: ParserConfig, families: FamilyTable
) -> RecoveredTokens | None:
    """Write each output in the config's formats, and tokenize it. Return None if that fails."""
    family = config.family or families.fallback
    tokenizer = Tokenizer(family, families, stream.tokenizer, stream.token_table)
    prompt = stream.prompt.text
    by_choice = {}
    for output in outputs:
        text = write_output(output, config, families)
        if text is None:
            return None
        if not prompt and output.reasoning:
            prompt = write_prompt(family, "", thinks=True)
        elif not prompt:
            prompt = guess_prompt(family, text, thinks=not stream.request.turns_thinking_off)
        # Where nothing was parsed, each delta ended at the end of a real token.
        boundaries = output.channels["content"].starts if text == output.content else ()
        if output.finish_reason in ("stop", "tool_calls"):
            text += missing_stop_token(family, text, has_calls=bool(output.calls))
        ids = tokenizer.encode(text, boundaries)
        sent = stream.by_choice[output.choice]
        by_choice[output.choice] = assign_to_chunks(ids, tokenizer.table, sent)
    if not any(entry.token_ids for entries in by_choice.values() for entry in entries):
        return None
    encoded_prompt = tokenizer.encode_prompt(prompt)
    found = AssignedTokens(by_choice, tokenizer.table, encoded_prompt, TokenOrigin.DELTAS)
    return to_generations(found, stream, families)


def write_output(output: Output, config: ParserConfig, families: FamilyTable) -> str | None:
    """Return the text from which these parsers would make this output, without the stop token.

    It is None if a call's arguments are broken, since what the model wrote for them is unknown.
    """
    if not (output.reasoning or output.calls):
        return output.content
    family = config.family or families.fallback
    arguments = [call.arguments.text or "{}" for call in output.calls]
    if any(json_object(text) is None for text in arguments):
        return None
    calls = [
        Call(c.name, json.loads(text)) for c, text in zip(output.calls, arguments, strict=True)
    ]
    reasoning = output.reasoning.strip() if output.reasoning and family.reasoning else None
    content, call_format = output.content.strip(), next(iter(config.calls or family.calls), None)
    if calls and not call_format:
        return None
    text = write_reply(family, call_format, reasoning, content, calls)
    if reasoning and not (content or calls or output.finish_reason == "stop"):
        return text[: text.rindex(reasoning) + len(reasoning)]  # It ended inside the reasoning.
    return text


def guess_prompt(family: Family, text: str, *, thinks: bool) -> str:
    """Return a prompt that this text can have followed. `thinks` is what the request asked for."""
    if opener := opener_in_prompt(family, text):
        return write_prompt(family, "", thinks=None) + opener
    text_opens_reasoning = any(
        each.start_tag.pattern.match(text.lstrip()) for each in family.reasoning
    )
    prompt_would_open_it = family.opens_reasoning(write_prompt(family, "", thinks=True))
    thinks = text_opens_reasoning or (thinks and not prompt_would_open_it)
    return write_prompt(family, "", thinks=thinks)


def missing_stop_token(family: Family, text: str, *, has_calls: bool) -> str:
    """Return the stop token to add to this text, or nothing if it already ends with one."""
    return "" if text.endswith(family.stop_tokens) else family.stop_tokens[-1 if has_calls else 0]
