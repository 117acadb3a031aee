"""Runs the stages that find the evidence in a text, and accounts for every line of it."""

import re
from collections.abc import Iterable, Sequence
from itertools import groupby

from msgspec.structs import replace

from streamcheck.detect.quotations import find_quotation
from streamcheck.detect.server import launched_server
from streamcheck.errors import StreamcheckError
from streamcheck.model.inputs import PlainOutput
from streamcheck.model.stream import Stream
from streamcheck.sources.assembling import stream_of_events
from streamcheck.sources.margins import without_margin
from streamcheck.sources.pasted.collecting import Piece, collect_pieces, split_lines
from streamcheck.sources.pasted.curl import remove_curl_output
from streamcheck.sources.pasted.grouping import Found, group_pieces, with_twins
from streamcheck.sources.pasted.labels import with_labelled_text_as_json
from streamcheck.sources.pasted.llama_log import attach_tasks, read_tasks
from streamcheck.sources.pasted.log_lines import fenced_blocks
from streamcheck.sources.pasted.plain_output import (
    find_plain_outputs,
    find_plain_outputs_beside,
    has_bare_markup,
)
from streamcheck.sources.pasted.quotes import with_plain_quotes, with_plain_spaces
from streamcheck.sources.pasted.quoting_errors import find_quoting_errors
from streamcheck.sources.pasted.unread import find_unread_lines, has_markup_in_unread_reply
from streamcheck.sources.pasted.vllm_log import read_vllm_log
from streamcheck.sources.refusals import without_api_keys
from streamcheck.wire.payloads import full_error_message
from streamcheck_parsers.family_table import FamilyTable

# A line such as `],` or `> `, which is not worth counting as an ignored line.
_ONLY_PUNCTUATION = re.compile(r"[\s>\[\],]*+")
_DONE_EVENT = re.compile(r"data: ?\[DONE\]\s*")
_UNDERSTOOD = ("request", "other turn", "repeat", "finish", "sse_field")


def read_pasted(data: bytes, source: str, families: FamilyTable) -> list[Stream | PlainOutput]:
    """Return each stream, reply, error or plain output in a text, in order of first appearance."""
    data, curl_line_count = remove_curl_output(data)
    lines = with_plain_quotes(with_plain_spaces(split_lines(without_margin(data))))
    from_logs = read_vllm_log(lines, source)
    tasks = read_tasks(lines)
    everything, understood = _find_objects(lines, source, families)
    may_be_labelled = all(map(_may_be_field_of_message, everything))
    if may_be_labelled and (relabelled := with_labelled_text_as_json(lines, families)):
        lines = relabelled
        everything, understood = _find_objects(lines, source, families)
    everything, task_outputs = attach_tasks(everything, tasks)
    everything = everything if tasks else with_twins(everything)
    results = [*from_logs, *((output.lines.start, output) for output in task_outputs)]
    results += [(found.lines.start, found.stream) for found in everything]
    if not from_logs and everything and all(map(_is_blank, everything)):
        return []
    if not results:
        return [*_read_plain_outputs(lines, understood, families)]

    used = [piece for found in everything for piece in found.pieces]
    left = _without(lines, used + [piece for piece in understood if piece.kind == "sse_field"])
    is_server_log = bool(from_logs or tasks)
    if not is_server_log:
        taken = [piece for piece in understood if piece.kind != "unread"]
        for output in find_plain_outputs_beside(lines, _without(left, taken), families):
            results.append((output.lines.start, _cleaned(output)))
            left[output.lines.start : output.lines.stop] = [""] * len(output.lines)
    ignored = curl_line_count + sum(not _ONLY_PUNCTUATION.fullmatch(line) for line in left)
    set_aside = {piece.lines.start for piece in understood if piece.kind == "unread"}
    left = _without(left, [piece for piece in understood if piece.kind != "unread"])
    set_aside.update(
        find_unread_lines(
            lines, left, families, is_server_log=is_server_log, has_own_objects=bool(tasks)
        )
    )
    unread = [number + 1 for number in sorted(set_aside)]
    results.sort(key=lambda result: result[0])
    if len(results) == 1 and isinstance(only := results[0][1], Stream):
        server = launched_server("\n".join(left))
        unread = sorted({*unread, *only.unread_lines})
        return [replace(only, ignored_lines=ignored, unread_lines=unread, launched_server=server)]
    return [_with_skipped_lines(each, ignored, unread) for _, each in results]


def _read_plain_outputs(
    lines: list[str], understood: Sequence[Piece], families: FamilyTable
) -> list[PlainOutput]:
    """Read a text that has no stream, reply or error."""
    if has_markup_in_unread_reply(_without(lines, understood), families):
        raise StreamcheckError(
            "it has a reply with markup in its content, but in a notation that cannot be read: "
            "print the reply as JSON"
        )
    if not (outputs := find_plain_outputs(lines, families)):
        return []
    left = _without(lines, [piece for piece in understood if piece.kind != "unread"])
    for output in outputs:
        left[output.lines.start : output.lines.stop] = [""] * len(output.lines)
    # Markup that is in none of the outputs is a template's or a grammar's, as in a server's log.
    unread = [number + 1 for number in find_unread_lines(lines, left, families, is_server_log=True)]
    return [_cleaned(output)._replace(unread_lines=unread) for output in outputs]


def _cleaned(output: PlainOutput) -> PlainOutput:
    return output._replace(text=without_api_keys(output.text.strip()))


def _may_be_field_of_message(found: Found) -> bool:
    is_part = found.stream.form == "part of a reply"
    return is_part and "role" not in found.pieces[0].shape.value["delta"]


def _is_blank(found: Found) -> bool:
    """Say whether all of a reply's text was hidden, or was in what could not be understood."""
    stream = found.stream
    has_text = any(any(sent.delta) for chunk in stream.chunks for sent in chunk.choices)
    # A role alone, with no field for any text, is the end of a message whose start is missing.
    is_only_role = len(found.pieces) == 1 and found.pieces[0].kind == "delta"
    return (bool(stream.unread_lines) or is_only_role) and not (has_text or stream.has_error_event)


def _with_skipped_lines(
    each: Stream | PlainOutput, ignored: int, unread: list[int]
) -> Stream | PlainOutput:
    """A line that was not understood may belong to any of several streams."""
    if isinstance(each, PlainOutput):
        return each._replace(unread_lines=unread)
    return replace(each, ignored_lines=ignored, unread_lines=each.unread_lines or unread)


def _find_objects(
    lines: list[str], source: str, families: FamilyTable
) -> tuple[list[Found], list[Piece]]:
    """Return the streams, replies and errors, and the other pieces that were understood."""
    pieces = collect_pieces(lines, reads_broken_events=False)
    kinds = {piece.kind for piece in pieces}
    if "unknown event" in kinds and "event" not in kinds:
        # Not one event is whole, so they were damaged when they were logged or pasted.
        pieces = collect_pieces(lines, reads_broken_events=True)
    from_api = [piece for piece in pieces if _is_from_api(piece)]
    errors = list(find_quoting_errors(_without(lines, from_api)))
    if errors or (not from_api and has_bare_markup("\n".join(lines), families)):
        # Whatever else looked like a part of a reply is then JSON that the model wrote.
        quoted = {number for error in errors for number in error.lines}
        pieces = [p for p in pieces if errors and quoted.isdisjoint(p.lines)]
    has_events = any(piece.kind in ("event", "error", "delta") for piece in pieces)
    if not has_events and not _is_only_done(lines):  # Any text may mention `[DONE]`.
        pieces = [piece for piece in pieces if piece.kind != "done"]
    everything, repeats = group_pieces(pieces, fenced_blocks(lines)[1::2], source)
    used = {id(piece.data) for found in everything for piece in found.pieces}
    errors += [piece for piece in pieces if piece.kind == "error" and id(piece.data) not in used]
    has_stream = any(found.stream.is_streamed for found in everything)
    everything += _error_streams(errors, source, only_quoting=has_stream)
    everything.sort(key=lambda found: found.lines.start)
    others = [piece for piece in pieces if piece.kind in (*_UNDERSTOOD, "unread")]
    return everything, [*(p for p in repeats if not p.is_damaged), *errors, *others]


def _is_from_api(piece: Piece) -> bool:
    """Say whether a piece is certainly an API's, and not a part of something that a model wrote."""
    if piece.kind in ("omission", "sse_field", "done", "unknown event", "unread"):
        return False
    return piece.is_labelled and not (piece.kind == "error" and piece.is_damaged)


def _is_only_done(lines: Sequence[str]) -> bool:
    return any(map(_DONE_EVENT.fullmatch, lines)) and not any("{" in line for line in lines)


def _error_streams(errors: Sequence[Piece], source: str, *, only_quoting: bool) -> list[Found]:
    """Make a stream of each error that is in none. A client may print one error several times."""
    by_message: dict[str, Found] = {}
    for error in errors:
        text = full_error_message(error.data)
        quotation = find_quotation(text)
        if (quotation or not only_quoting) and (
            stream := stream_of_events([(error.data, b"error")], source)
        ):
            key = quotation.text if quotation else text
            by_message.setdefault(key, Found(replace(stream, form="error"), [error]))
    return list(by_message.values())


def _without(lines: Sequence[str], pieces: Iterable[Piece]) -> list[str]:
    """Return the lines, with those of these pieces emptied."""
    left = list(lines)
    for span, _ in groupby(piece.lines for piece in pieces):
        left[span.start : span.stop] = [""] * len(span)
    return left
