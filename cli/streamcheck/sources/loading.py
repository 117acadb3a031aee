"""Opens an input by its name, and adds its request, its twin and its tokenizer to it."""

import os
from collections.abc import Sequence
from itertools import chain

from msgspec import Struct
from msgspec.structs import replace

from streamcheck.errors import StreamcheckError
from streamcheck.model.inputs import LoadedInput, RawText, StepRecording
from streamcheck.model.request import Request
from streamcheck.model.stream import Stream, joined_token_ids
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
from streamcheck.sources.raw import MAX_RAW_BYTES, read_raw
from streamcheck.sources.samples import SAMPLES, read_sample
from streamcheck.sources.saved import read_saved
from streamcheck.sources.scenarios import SCENARIO_PREFIX, load_scenario
from streamcheck.tokens.pretrained import load_tokenizer, open_user_tokenizer
from streamcheck.tokens.verify import tokens_match_deltas
from streamcheck.wire import DIALECTS
from streamcheck_parsers.family_table import FamilyTable


class Loader(Struct, frozen=True):
    """The options that apply to every input of one command."""

    families: FamilyTable
    request: Request | None = None
    """For an input that has no request of its own."""
    tokenizer: str | None = None
    raw: bool = False
    """The files are plain model output."""
    parser_specs: Sequence[str] = ()
    """The parsers that will get plain output. They decide its family if its text does not."""

    def load(self, name: str, *, max_bytes: int = MAX_BYTES + 1) -> LoadedInput:
        """Open one input. A small `max_bytes` gives a quick look at the start of a long file."""
        if name.startswith(SCENARIO_PREFIX):
            return load_scenario(name, self.tokenizer, self.families)
        if self.raw:
            return self._load_raw(name)
        data = _read_file_or_sample(name, max_bytes)
        try:
            loaded = read_recording(data, name) if is_recording(data) else read_saved(data, name)
        except StreamcheckError as error:
            raise StreamcheckError(f"{name}: {error}") from error

        dialect = DIALECTS[loaded.dialect if isinstance(loaded, Stream) else "chat"]
        # A request found in a paste may be the wrong one, so the user's own replaces it.
        has_own_request = is_recording(data) and loaded.request.known
        if not has_own_request and (request := self._request_for(name)):
            loaded = replace(loaded, request=Request(dialect.as_chat(request.body), request.known))
        if isinstance(loaded, Stream) and not loaded.twin and (twin := _beside(name, TWIN_FILE)):
            loaded = replace(loaded, twin=dialect.decode_reply(read_stream(twin)))
        return loaded if self.tokenizer is None else _with_tokenizer(loaded, self.tokenizer)

    def _request_for(self, name: str) -> Request | None:
        return self.request or load_request(_beside(name, REQUEST_FILE))

    def _load_raw(self, name: str) -> RawText:
        data = read_stream(name, MAX_RAW_BYTES + 1)
        request = self._request_for(name) or Request(known=False)
        try:
            if len(data) > MAX_RAW_BYTES:
                raise StreamcheckError(f"plain output is limited to {MAX_RAW_BYTES >> 20} MiB")
            if is_recording(data) or data.lstrip().startswith((b"data: {", b"event: ")):
                raise StreamcheckError("it is a stream, not plain output: leave --raw out")
            text = data.decode()
            return read_raw(text, name, request, self.tokenizer, self.parser_specs, self.families)
        except UnicodeDecodeError as error:
            raise StreamcheckError(f"{name}: it is not UTF-8: save it in that encoding") from error
        except StreamcheckError as error:
            raise StreamcheckError(f"{name}: {error}") from error


def load_request(name: str | None) -> Request | None:
    return Request(read_request(name)) if name else None


def _read_file_or_sample(name: str, max_bytes: int) -> bytes:
    if name in SAMPLES and not os.path.isfile(name):  # noqa: PTH113 - pathlib can raise.
        return read_sample(name)
    if not os.path.lexists(name):
        from difflib import get_close_matches

        for sample in get_close_matches(name, SAMPLES, n=1, cutoff=0.85):
            raise StreamcheckError(f"{name}: no such file: did you mean the sample {sample}?")
    return read_stream(name, max_bytes)


def _beside(name: str, suffix: str) -> str | None:
    """Return the file with the same name and this suffix, if there is one."""
    if name == STDIN:
        return None
    path = str(user_path(name).with_suffix(suffix))
    return path if os.path.isfile(path) else None  # noqa: PTH113


def _with_tokenizer(loaded: Stream | StepRecording, name: str) -> Stream | StepRecording:
    """Take the tokens' bytes from the user's tokenizer, in place of any that were recorded."""
    tokenizer, table = open_user_tokenizer(name)
    by_choice = loaded.by_choice if isinstance(loaded, Stream) else loaded.unparsed_deltas
    generated = list(chain.from_iterable(map(joined_token_ids, by_choice.values())))
    ids = [*loaded.prompt_ids, *generated]
    if isinstance(loaded, Stream):
        ids += chain(*loaded.final_ids.values())
        ids += joined_token_ids(loaded.twin.choices if loaded.twin else ())
        ids += (t.id for c in loaded.chunks for sent in c.choices for t in sent.logprobs or ())
    table.add(load_tokenizer(name).look_up(ids))
    if table.unknown(generated) or not tokens_match_deltas(by_choice, table):
        raise StreamcheckError(
            f"{loaded.source}: with the tokenizer {name}, its token IDs do not decode to its text: "
            "pass the tokenizer of the model that the server ran"
        )
    return replace(loaded, tokens=table, tokenizer=tokenizer)
