"""Finds a stream by its name and brings its request and token bytes together with it."""

import os
from collections.abc import Sequence
from itertools import chain

from streamcheck.errors import StreamcheckError
from streamcheck.judge.fit import tokens_fit
from streamcheck.model.request import Request
from streamcheck.model.stream import Stream
from streamcheck.recording.reader import is_recording, read_recording
from streamcheck.sources.files import (
    MAX_BYTES,
    REQUEST_FILE,
    STDIN,
    TWIN_FILE,
    read_request,
    read_stream,
    user_path,
)
from streamcheck.sources.raw import MAX_RAW_BYTES, families_named, read_raw, real_tokens
from streamcheck.sources.samples import SAMPLES, read_sample
from streamcheck.sources.saved import read_saved
from streamcheck.sources.scenarios import SCENARIO_PREFIX, load_scenario
from streamcheck.vocabulary.pretrained import load_tokenizer, tokenizer_location
from streamcheck.wire import DIALECTS


def load_stream(
    name: str,
    request: Request | None = None,
    tokenizer: str | None = None,
    *,
    most: int = MAX_BYTES + 1,
    raw: Sequence[str] | None = None,
) -> Stream:
    """`most` limits the bytes read, for a quick look at the start of a long file.

    With `raw`, the file is plain model output. It has the specs of the parsers that are to get it,
    which settle its family where the text does not.
    """
    if name.startswith(SCENARIO_PREFIX):
        return load_scenario(name, tokenizer)
    if raw is not None:
        return _load_raw(name, request, tokenizer, raw)
    # `os.path.isfile` is false for a name that no file can have, where pathlib raises.
    is_sample = name in SAMPLES and not os.path.isfile(name)  # noqa: PTH113
    if not is_sample and not os.path.lexists(name):
        from difflib import get_close_matches

        for sample in get_close_matches(name, SAMPLES, n=1, cutoff=0.85):
            raise StreamcheckError(f"{name}: no such file: did you mean the sample {sample}?")
    data = read_sample(name) if is_sample else read_stream(name, most)
    try:
        stream = read_recording(data, name) if is_recording(data) else read_saved(data, name)
    except StreamcheckError as error:
        raise StreamcheckError(f"{name}: {error}") from error
    dialect = DIALECTS[stream.dialect]
    has_own_request = stream.recorded and stream.request.known
    if not has_own_request and (sent := request or request_in(_beside(name, REQUEST_FILE))):
        stream.request = Request(dialect.as_chat(sent.body), sent.known)
    if not stream.twin and (twin := _beside(name, TWIN_FILE)):
        stream.twin = dialect.decode_reply(read_stream(twin))
    if tokenizer is not None:
        _use_tokenizer(stream, tokenizer)
    return stream


def _load_raw(
    name: str, request: Request | None, tokenizer: str | None, specs: Sequence[str]
) -> Stream:
    data = read_stream(name, MAX_RAW_BYTES + 1)
    request = request or request_in(_beside(name, REQUEST_FILE)) or Request(known=False)
    try:
        if len(data) > MAX_RAW_BYTES:
            raise StreamcheckError(f"plain output is limited to {MAX_RAW_BYTES >> 20} MiB")
        if is_recording(data) or data.lstrip().startswith((b"data: {", b"event: ")):
            raise StreamcheckError("it is a stream, not plain output: leave --raw out")
        return read_raw(data.decode(), name, request, tokenizer, families_named(specs))
    except UnicodeDecodeError as error:
        raise StreamcheckError(f"{name}: it is not UTF-8: save it in that encoding") from error
    except StreamcheckError as error:
        raise StreamcheckError(f"{name}: {error}") from error


def request_in(name: str | None) -> Request | None:
    return Request(read_request(name)) if name else None


def _beside(name: str, ending: str) -> str | None:
    if name == STDIN:
        return None
    beside = str(user_path(name).with_suffix(ending))
    return beside if os.path.isfile(beside) else None  # noqa: PTH113


def _use_tokenizer(stream: Stream, name: str) -> None:
    vocabulary = load_tokenizer(name)
    stream.tokens, stream.tokenizer = real_tokens(name), tokenizer_location(name)
    stream.tokens.add(vocabulary.look_up([*stream.prompt_ids, *stream.output_ids]))
    twin = [part.token_ids or () for part in stream.twin.parts] if stream.twin else []
    logged = [t.id for c in stream.chunks for part in c.parts for t in part.logprobs or ()]
    stream.tokens.add(vocabulary.look_up([*chain(*stream.late_ids.values(), *twin, logged)]))
    if stream.tokens.unknown(stream.output_ids) or not tokens_fit(stream):
        raise StreamcheckError(
            f"{stream.source}: its token IDs do not spell its text with the tokenizer {name}: "
            "pass the tokenizer of the model that the server ran"
        )
