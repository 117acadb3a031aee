"""Gives tokens to a stream whose generated text is known from the server's log."""

from msgspec.structs import replace

from streamcheck.detect.well_formed import Reading, read_markup
from streamcheck.model.arguments import json_object
from streamcheck.model.inputs import RawText
from streamcheck.model.output import Output
from streamcheck.model.stream import Chunk, ChunkChoice, Stream
from streamcheck.sources.assembling import leaving_unchecked
from streamcheck.tokens.assigning import assign_to_chunks
from streamcheck_parsers.boundary import Delta

_TOKEN_LIMITS = ("max_tokens", "max_completion_tokens")


def with_logged_tokens(stream: Stream, logged: RawText) -> Stream:
    """Divide the tokens of the logged text among the stream's chunks, so that it gets a diff."""
    if stream.form == "vLLM's log":
        stream = _with_what_vllm_omits(stream, logged)
    generation, entries = logged.generation, stream.by_choice[min(stream.by_choice)]
    if len(stream.by_choice) > 1 or not entries or any(stream.chunk_ids.values()):
        return stream
    output = Output(0, entries)
    if output.reasoning and not _shows_where_reasoning_is(stream, logged):
        return stream
    has_stopped = output.finish_reason in ("stop", "tool_calls")
    ids = generation.token_ids if has_stopped else generation.token_ids[:-1]
    assigned = {sent.chunk: sent for sent in assign_to_chunks(ids, generation.table, entries)}
    chunks = [
        replace(chunk, choices=(assigned[chunk.number],)) if chunk.number in assigned else chunk
        for chunk in stream.chunks
    ]
    # These are not the model's own tokens, so there are more or fewer than the limit allowed.
    body = {name: value for name, value in stream.request.body.items() if name not in _TOKEN_LIMITS}
    stream = replace(
        stream,
        chunks=chunks,
        request=replace(stream.request, body=body),
        token_table=generation.table,
        rendered_prompt_ids=generation.prompt.ids,
        tokenizer=logged.tokenizer,
        has_logged_tokens=True,
    )
    return leaving_unchecked(stream, "a log does not show the steps", "desync", "token-count")


def _shows_where_reasoning_is(stream: Stream, logged: RawText) -> bool:
    """Text with no marker of reasoning may still be reasoning, if the prompt has opened that."""
    formats = logged.family.reasoning if logged.family else ()
    has_prompt = bool(formats and stream.logged and stream.logged.prompt)
    markers = (marker for each in formats for marker in (each.start_marker, each.end_marker))
    return has_prompt or any(marker in logged.reply_text for marker in markers)


def _with_what_vllm_omits(stream: Stream, logged: RawText) -> Stream:
    """Take the calls' names from the text, and finish the stream if the text is complete."""
    reading = None
    if logged.family:
        reading = read_markup(logged.reply_text, logged.family, logged.generation.prompt.text, {})
    output = Output(0, stream.by_choice[0])
    names = _names_by_chunk(output, reading) if reading else {}
    chunks = list(stream.chunks)
    for number, name in names.items():
        [sent] = chunks[number - 1].choices
        named = sent.delta._replace(tool_calls=(sent.delta.tool_calls[0]._replace(name=name),))
        chunks[number - 1] = Chunk(number, (replace(sent, delta=named),))
    # If the text ends inside markup, either the token limit or the model may have ended it.
    if not output.finish_reason and not (reading and reading.ends_inside_markup):
        number, reason = len(chunks) + 1, "tool_calls" if output.calls else "stop"
        chunks.append(Chunk(number, (ChunkChoice(number, 0, Delta(), finish_reason=reason),)))
    return replace(stream, chunks=chunks)


def _names_by_chunk(output: Output, reading: Reading) -> dict[int, str]:
    """Pair the calls by position or, if one was lost, by their arguments."""
    if len(output.calls) >= len(reading.calls):
        return {s.chunk: w.name for s, w in zip(output.calls, reading.calls, strict=False)}
    by_arguments = {repr(json_object(call.arguments)): call.name for call in reading.calls}
    return {
        sent.chunk: by_arguments.get(repr(json_object(sent.arguments.text)), written.name)
        for sent, written in zip(output.calls, reading.calls, strict=False)
    }
