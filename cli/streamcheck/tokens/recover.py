"""Recovers what the model generated from an input, using the best evidence that it has."""

from collections.abc import Sequence
from itertools import chain

from msgspec.structs import replace

from streamcheck.model.generation import Generation, TokenOrigin
from streamcheck.model.inputs import LoadedInput, RawText, StepRecording
from streamcheck.model.recovered import RecoveredChoice, RecoveredTokens
from streamcheck.model.request import Request
from streamcheck.model.schedule import Schedule
from streamcheck.model.stream import Stream
from streamcheck.model.tokens import TokenTable
from streamcheck.tokens.assigning import AssignedTokens, assign_to_chunks
from streamcheck.tokens.logprobs import tokens_from_logprobs
from streamcheck.tokens.verify import find_problem, tokens_match_deltas
from streamcheck_parsers.family_table import FamilyTable


def recover_tokens(loaded: LoadedInput, families: FamilyTable) -> RecoveredTokens:
    """Return each choice's generation, with the step sizes that the input shows.

    There is always a result. If its tokens are absent or cannot be trusted, its `problem` says so.
    """
    if isinstance(loaded, RawText):
        generation = loaded.generation
        chunks = range(1, len(generation.token_ids) + 1)
        only = RecoveredChoice(generation, Schedule(sizes=(1,) * len(chunks)), chunks)
        return RecoveredTokens({0: only}, generation.table, generation.prompt, generation.origin)
    if isinstance(loaded, StepRecording):
        found = AssignedTokens(loaded.unparsed_deltas, loaded.token_table, loaded.prompt)
    else:
        found = _best_token_source(loaded, families)
    return to_generations(found, loaded, families)


def to_generations(
    found: AssignedTokens, loaded: Stream | StepRecording, families: FamilyTable
) -> RecoveredTokens:
    """Separate the tokens from the chunks that they came in, and verify them."""
    choices = {}
    for choice, entries in found.by_choice.items():
        # A chunk with neither tokens nor a finish, such as the one with the role, is no step.
        if steps := [entry for entry in entries if entry.token_ids or entry.finish_reason]:
            step_ids = [step.token_ids or () for step in steps]
            ids = tuple(chain.from_iterable(step_ids))
            generation = Generation(
                token_ids=ids,
                table=found.table,
                prompt=found.prompt,
                origin=found.origin,
                finish_reason=steps[-1].finish_reason,
                stop_reason=steps[-1].stop_reason,
                last_token_can_stop=ends_with_stop_token(
                    ids, found.table, loaded.request, families
                ),
                missing_tokens=found.missing_tokens,
            )
            sizes = tuple(map(len, step_ids))
            chunks = [step.chunk for step in steps]
            choices[choice] = RecoveredChoice(generation, Schedule(sizes=sizes), chunks)
    tokens = RecoveredTokens(choices, found.table, found.prompt, found.origin)
    stream = loaded if isinstance(loaded, Stream) else None
    return replace(tokens, problem=find_problem(tokens, found.by_choice, stream))


def ends_with_stop_token(
    ids: Sequence[int], table: TokenTable, request: Request, families: FamilyTable
) -> bool:
    """Say whether the last token can end a reply.

    No stream names the model's end-of-turn tokens, so any added token that is not a marker counts.
    """
    if not ids:
        return False
    last = table[ids[-1]]
    is_end_of_turn = last.added and last.text not in families.marker_tokens
    return is_end_of_turn or last.id in request.items("stop_token_ids")


def _best_token_source(stream: Stream, families: FamilyTable) -> AssignedTokens:
    as_sent = AssignedTokens(stream.by_choice, stream.token_table, stream.prompt)
    if any(stream.chunk_ids.values()):
        return as_sent
    if stream.final_ids.keys() & {choice for choice, sent in stream.by_choice.items() if sent}:
        by_choice = {
            choice: assign_to_chunks(stream.final_ids.get(choice, ()), stream.token_table, sent)
            for choice, sent in stream.by_choice.items()
        }
        return AssignedTokens(by_choice, stream.token_table, stream.prompt, TokenOrigin.FINAL_IDS)
    found = tokens_from_logprobs(stream, families)
    return found if found and tokens_match_deltas(found.by_choice, found.table) else as_sent
