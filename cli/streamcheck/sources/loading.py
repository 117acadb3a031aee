"""Opens an input by name, and attaches the request, twin and tokenizer that go with it."""

import os
from collections.abc import Callable, Sequence
from itertools import chain

from msgspec import Struct
from msgspec.structs import replace

from streamcheck.errors import StreamcheckError
from streamcheck.model.inputs import LoadedInput, RawText, StepRecording
from streamcheck.model.request import Request
from streamcheck.model.stream import Stream, joined_token_ids
from streamcheck.recording.reader import is_recording, read_recording
from streamcheck.sources.files import (
    MAX_FILE_BYTES,
    REQUEST_SUFFIX,
    STDIN,
    TWIN_SUFFIX,
    read_file_bytes,
    read_request,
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
    """Opens inputs. Its fields are the options that apply to every input of one command."""

    families: FamilyTable
    request: Request | None = None
    """The `--request`. In a sample or a scenario, its fields override those of their own."""
    tokenizer: str | None = None
    """The name or the folder of the `--tokenizer`."""
    raw: bool = False
    """Whether the files are plain model output (`--raw`), and not streams."""
    parser_specs: Sequence[str] = ()
    """The parsers to be replayed. They decide the family of plain output if its text does not."""
    notify: Callable[[str], None] = lambda text: None
    """Tells the user that an option does not apply to one of the inputs."""

    def load(self, name: str, *, max_bytes: int = MAX_FILE_BYTES + 1) -> LoadedInput:
        """Open a file, standard input (`-`), a sample or a scenario.

        A small `max_bytes` reads only the start of a long file, for a quick first look.
        """
        if name.startswith(SCENARIO_PREFIX):
            scenario = load_scenario(name, self.tokenizer, self.families)
            return replace(scenario, request=self._overridden(scenario.request))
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
        if _is_sample(name):
            loaded = replace(loaded, request=self._overridden(loaded.request))
        elif has_own_request and self.request:
            self.notify(f"{name} is a recording with its own request, so --request is not used")
        elif not has_own_request and (request := self._request_for(name)):
            loaded = replace(loaded, request=Request(dialect.as_chat(request.body), request.known))
        lacks_twin = isinstance(loaded, Stream) and not loaded.twin
        if lacks_twin and (twin_file := _companion_file(name, TWIN_SUFFIX)):
            loaded = replace(loaded, twin=dialect.decode_reply(read_file_bytes(twin_file)))
        return loaded if self.tokenizer is None else _with_tokenizer(loaded, self.tokenizer)

    def _overridden(self, own: Request) -> Request:
        return own.with_fields(**self.request.body) if self.request else own

    def _request_for(self, name: str) -> Request | None:
        return self.request or load_request(_companion_file(name, REQUEST_SUFFIX))

    def _load_raw(self, name: str) -> RawText:
        data = read_file_bytes(name, MAX_RAW_BYTES + 1)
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


def _is_sample(name: str) -> bool:
    return name in SAMPLES and not os.path.isfile(name)  # noqa: PTH113 - pathlib can raise.


def _read_file_or_sample(name: str, max_bytes: int) -> bytes:
    if _is_sample(name):
        return read_sample(name)
    if not os.path.lexists(name):
        from difflib import get_close_matches

        if similar := get_close_matches(name, SAMPLES, n=1, cutoff=0.85):
            raise StreamcheckError(f"{name}: no such file: did you mean the sample {similar[0]}?")
    return read_file_bytes(name, max_bytes)


def _companion_file(name: str, suffix: str) -> str | None:
    """Return the file whose name is this one's with another suffix, if that file exists."""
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
        entries = (sent for chunk in loaded.chunks for sent in chunk.choices)
        ids += (token.id for sent in entries for token in sent.logprobs or ())
    table.add(load_tokenizer(name).look_up(ids))
    if table.unknown(generated) or not tokens_match_deltas(by_choice, table):
        raise StreamcheckError(
            f"{loaded.source}: with the tokenizer {name}, its token IDs do not decode to its text: "
            "pass the tokenizer of the model that the server ran"
        )
    return replace(loaded, token_table=table, tokenizer=tokenizer)
