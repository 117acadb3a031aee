"""Recovers what the model generated from an input, using the best evidence that it has."""

from collections.abc import Sequence
from itertools import chain

from msgspec.structs import replace

from streamcheck.detect.engine import detect_engine
from streamcheck.detect.unknown_markup import looks_like_marker
from streamcheck.model.generation import Generation, TokenOrigin
from streamcheck.model.inputs import LoadedInput, RawText, StepRecording
from streamcheck.model.recovered import RecoveredChoice, RecoveredTokens
from streamcheck.model.request import Request
from streamcheck.model.schedule import Schedule
from streamcheck.model.stream import ChunkChoice, Stream
from streamcheck.model.tokens import TokenTable
from streamcheck.tokens.assigning import AssignedTokens, assign_to_chunks, text_sent_in
from streamcheck.tokens.logprobs import tokens_from_logprobs
from streamcheck.tokens.pieces import SENTENCEPIECE_SPACE, decode_pieces
from streamcheck.tokens.server_vocabulary import ServerVocabulary
from streamcheck.tokens.verify import find_problem, may_lack_chunks, tokens_match_deltas
from streamcheck_parsers.family_table import FamilyTable

_TOKENS_IN_STOP_STRING = 64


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
        found = _best_token_source(_with_pieces_decoded(loaded, families), families)
    return to_generations(found, loaded, families)


def to_generations(
    found: AssignedTokens, loaded: Stream | StepRecording, families: FamilyTable
) -> RecoveredTokens:
    """Separate the tokens from the chunks that they came in, and verify them."""
    stream = loaded if isinstance(loaded, Stream) else None
    has_vllm_ids = found.origin is TokenOrigin.CHUNK_IDS and (
        not stream or detect_engine(stream) == "vllm"
    )
    missing_tokens = None if stream and may_lack_chunks(stream) else found.missing_tokens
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
                last_token_can_stop=(
                    ends_with_stop_token(ids, found.table, loaded.request, families)
                    or (has_vllm_ids and _is_vllm_end_token(ids, steps[-1], found.table, loaded))
                ),
                missing_tokens=missing_tokens,
            )
            sizes = tuple(map(len, step_ids))
            chunks = [step.chunk for step in steps]
            choices[choice] = RecoveredChoice(generation, Schedule(sizes=sizes), chunks)
    tokens = RecoveredTokens(choices, found.table, found.prompt, found.origin)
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


def _is_vllm_end_token(
    ids: Sequence[int], finish: ChunkChoice, table: TokenTable, loaded: Stream | StepRecording
) -> bool:
    """vLLM leaves `stop_reason` null only for the end token, whatever that token looks like."""
    if not finish.token_ids or finish.finish_reason not in ("stop", "tool_calls"):
        return False
    request, last = loaded.request, table[ids[-1]].text
    # Some releases say "tool_calls" at the token limit, and a gateway may drop the `stop_reason`.
    ending = table.decode(ids[-_TOKENS_IN_STOP_STRING:])
    has_other_cause = (
        finish.stop_reason is not None
        or (finish.finish_reason == "tool_calls" and len(ids) == request.max_tokens)
        or any(stop in ending for stop in request.stop_strings)
    )
    reasoning, content, calls = finish.delta
    sent = reasoning + content + "".join(call.arguments for call in calls)
    return not has_other_cause and (looks_like_marker(last) or not sent.endswith(last))


def _with_pieces_decoded(stream: Stream, families: FamilyTable) -> Stream:
    """A recording may hold the text from `/detokenize` as it came, with `▁` for a space."""
    table = stream.token_table
    if table.source != ServerVocabulary.source:
        return stream
    texts = {token: token.text for token in table.by_id.values() if not token.added}
    if SENTENCEPIECE_SPACE not in "".join(texts.values()):
        return stream
    decoded = decode_pieces(texts, text_sent_in(stream), families)
    changed = {token.id: token._replace(data=data) for token, data in decoded.items()}
    return replace(stream, token_table=TokenTable(table.source, table.by_id | changed))


def _best_token_source(stream: Stream, families: FamilyTable) -> AssignedTokens:
    as_sent = AssignedTokens(stream.by_choice, stream.token_table, stream.prompt)
    if stream.has_logged_tokens:
        return as_sent._replace(origin=TokenOrigin.LOGGED_TEXT)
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
