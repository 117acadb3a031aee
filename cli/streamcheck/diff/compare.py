"""The diff itself: the steps of a generation and an output go in, and a `ReplyDiff` comes out."""

from streamcheck.diff import reliability
from streamcheck.diff.align import Extra, align, find_missing
from streamcheck.diff.calls import call_at, pair_calls
from streamcheck.diff.expected import Label, expected_reply
from streamcheck.diff.reply_diff import ReplyDiff
from streamcheck.diff.tolerances import TOLERANCES, Case
from streamcheck.model.message import Message
from streamcheck.model.output import Output
from streamcheck.model.steps import Steps
from streamcheck_parsers.family_table import FamilyTable
from streamcheck_parsers.parser_config import ParserConfig
from streamcheck_parsers.reference.grammar import Grammar, grammar_for


def diff_reply(
    steps: Steps,
    output: Output,
    config: ParserConfig,
    families: FamilyTable,
    *,
    missing_tokens: int | None = 0,
) -> ReplyDiff | Message:
    """Compare an output with the reply that parsers with this config should make of the tokens.

    It takes the steps, and not just their generation, because text cannot have been sent before it
    was generated. `missing_tokens` is how many tokens the sender had that the steps lack, or None
    if that is unknown.

    If the comparison would be unreliable, the result is a message that says why.
    """
    prompt = steps.generation.prompt.text
    if not config.family and _is_all_reasoning(steps, output):
        # There is no marker to read, so any family with reasoning gives the same result.
        config, prompt = ParserConfig.for_family(families.fallback), None
    if reason := reliability.unknown_format(steps, output, config, families):
        return reason
    diff = _closest_diff(steps, output, config, prompt)
    return (
        reliability.dropped_unknown_markers(diff, config)
        or reliability.explained_by_missing_tokens(diff, output, missing_tokens)
        or diff
    )


def _is_all_reasoning(steps: Steps, output: Output) -> bool:
    """Say whether the reply ended inside reasoning that the prompt had opened."""
    start = output.reasoning.strip()[:8]
    if not start or output.content or output.calls or reliability.has_added_tokens(steps):
        return False
    return steps.generation.text.lstrip().startswith(start)


def _closest_diff(
    steps: Steps, output: Output, config: ParserConfig, prompt: str | None
) -> ReplyDiff:
    """If the markup is ambiguous, use the parse with the fewest differences."""
    grammar = grammar_for(config, steps.request.body, prompt)
    best = _diff_under(grammar, steps, output, config)
    if not config.family:
        return best
    case = Case(steps, output, config, config.family, prompt)
    for tolerance in TOLERANCES:
        if not best.difference_count:
            break
        if tolerant := tolerance(grammar, case):
            diff = _diff_under(tolerant, steps, output, config)
            if diff.difference_count < best.difference_count:
                grammar, best = tolerant, diff
    return best


def _diff_under(grammar: Grammar, steps: Steps, output: Output, config: ParserConfig) -> ReplyDiff:
    expected = expected_reply(steps, grammar, config.family)
    pairs, missing_calls, extra_calls = pair_calls(expected.calls, output.calls)
    if steps.request.is_set("parallel_tool_calls", False):  # Later calls may then be dropped.
        missing_calls = [call for call in missing_calls if call is expected.calls[0]]
    if expected.ends_in_markup:  # The parser may have started a call that we cannot read yet.
        extra_calls = extra_calls[:-1]

    # If a call arrived as a call, the same text in a channel is extra. So it is not aligned.
    delivered = sorted(pairs.values(), key=lambda call: call.start)
    spans = [
        s for s in expected.spans if not (s.label is Label.CALL and call_at(s.start, delivered))
    ]
    matches, extra_text = align(output, steps, spans)
    missing = list(find_missing(spans, matches))
    if not output.finished:
        # The parser may still have been buffering, so text is lost only if later text was sent.
        reached = max([0, *(match.end for match in matches), *(call.start for call in delivered)])
        missing = [each for each in missing if each.end <= reached]
        missing_calls = [call for call in missing_calls if call.end <= reached]

    strippable_label = (
        Label.UNPARSED_MARKER if config.family and config.family.markers_are_special else None
    )
    return ReplyDiff(
        steps=steps,
        expected=expected,
        matches=matches,
        missing_text=[each for each in missing if each.span.label is not strippable_label],
        extra_text=[each for each in extra_text if not _restores_opener(each, output, config)],
        paired_calls=pairs,
        missing_calls=missing_calls,
        extra_calls=extra_calls,
        stripped_markers=[each for each in missing if each.span.label is strippable_label],
    )


def _restores_opener(extra: Extra, output: Output, config: ParserConfig) -> bool:
    """With no reasoning parser, a server may start the content with the prompt's `<think>`."""
    if config.reasoning or not config.family or (extra.channel, extra.sent_start) != ("content", 0):
        return False
    return any(
        output.content[: extra.sent_end] == each.start_marker for each in config.family.reasoning
    )
