"""Opens an input by name, and attaches the request, twin and tokenizer that go with it."""

import os
import re
import shlex
from collections.abc import Callable, Sequence
from itertools import chain

from msgspec import Struct
from msgspec.structs import replace

from streamcheck.errors import StreamcheckError
from streamcheck.model.inputs import LoadedInput, PlainOutput, RawText, StepRecording
from streamcheck.model.model_family import model_family_in, with_model_family
from streamcheck.model.request import Request
from streamcheck.model.stream import Position, Stream, joined_token_ids
from streamcheck.model.wording import count
from streamcheck.recording.reader import is_recording, read_recording
from streamcheck.sources.files import (
    MAX_FILE_BYTES,
    REQUEST_SUFFIX,
    STDIN,
    TWIN_SUFFIX,
    errors_naming,
    opened_if_long,
    read_file_bytes,
    read_request,
    user_path,
)
from streamcheck.sources.raw import MAX_RAW_BYTES, read_raw
from streamcheck.sources.samples import SAMPLES, SCENARIO_PREFIX, read_sample
from streamcheck.sources.saved import read_long_stream, read_saved_file
from streamcheck.tokens.pretrained import load_vocabulary, open_user_tokenizer
from streamcheck.tokens.verify import tokens_match_deltas
from streamcheck.wire import DIALECTS
from streamcheck_parsers.family_table import FamilyTable

_START_BYTES = 4096
_SERVER_ADDRESS = r"""
    (https?://)? (?:[^/@\s]*@)?
    ( (?(1) [^/?#\s]+                                       # With a scheme, any host will do.
        | (?: (?:[\w.-]+|\[[\da-f:]+\]):\d{2,5}             # Without one, it takes a port,
            | localhost | \d+\.\d+\.\d+\.\d+                # a host that is clearly one,
            | [\w-]+(?:\.[\w-]+)+(?=/v\d+(?:/|$)) ))        # or an API's version.
      (?: (?:/[a-z]+)* /v\d+ (?:/[a-z]+)* | /api/[a-z]+ )? )
    (?=[/?#]|$)"""


class Loader(Struct, frozen=True):
    """Opens inputs. Its fields are the options that apply to every input of one command."""

    families: FamilyTable
    request: Request | None = None
    """The `--request`. In a sample or a scenario, its fields override those of their own."""
    tokenizer: str | None = None
    """The name or the folder of the `--tokenizer`."""
    raw: bool = False
    """Whether the files are plain model output (`--raw`), and not streams."""
    stream: int | None = None
    """The `--stream`: which of a file's streams to read, counted from 1."""
    parser_specs: Sequence[str] = ()
    """The parsers to be replayed. They decide the family of plain output if its text does not."""
    notify: Callable[[str], None] = lambda text: None
    """Tells the user that an option does not apply to one of the inputs."""
    keeps_events: bool = True
    """If not, a long file is read in pieces, and most of its chunks have no `raw`."""

    def load(self, name: str, *, max_bytes: int = MAX_FILE_BYTES + 1) -> LoadedInput:
        """Open an input that has one stream, or of which `stream` chooses one."""
        first, *others = self.load_all(name, max_bytes=max_bytes)
        if others:
            raise StreamcheckError(
                f"{name}: it has {len(others) + 1:,} streams: choose one with --stream N, or in "
                "Python with stream=N"
            )
        return first

    def load_all(
        self, name: str, *, max_bytes: int = MAX_FILE_BYTES + 1, data: bytes | None = None
    ) -> list[LoadedInput]:
        """Open a file, standard input (`-`), a sample or a scenario, and return all that it has.

        A small `max_bytes` reads only the start of a long file, for a quick first look. `data`
        is the file's content, if the caller has already read it.
        """
        found = self._read(name, max_bytes, data)
        if self.stream is not None and not 1 <= self.stream <= len(found):
            raise StreamcheckError(
                f"{name}: there is no stream {self.stream}, as it has {count(len(found), 'stream')}"
            )
        request = self._request_for(name) if any(map(_takes_request, found)) else None
        return [
            self._completed(each, name, request, Position(number, len(found)))
            for number, each in enumerate(found, 1)
            if self.stream in (None, number)
        ]

    def _read(
        self, name: str, max_bytes: int, data: bytes | None
    ) -> Sequence[LoadedInput | PlainOutput]:
        if name.startswith(SCENARIO_PREFIX):
            from streamcheck.sources.scenarios import load_scenario

            return [load_scenario(name, self.tokenizer, self.families)]
        is_whole_file = data is None and max_bytes > MAX_FILE_BYTES and not self.raw
        if is_whole_file and not self.keeps_events and (found := _read_if_long(name)):
            return found
        if self.raw:
            data = read_file_bytes(name, MAX_RAW_BYTES + 1)
        elif data is None:
            data = read_file_or_sample(name, max_bytes)
        with errors_naming(name):
            if self.raw:
                return [_as_plain_output(data)]
            if is_recording(data):
                return [read_recording(data, name)]
            return read_saved_file(data, name, self.families)

    def _completed(
        self,
        found: LoadedInput | PlainOutput,
        name: str,
        request: Request | None,
        position: Position,
    ) -> LoadedInput:
        """Add the family, the request, the twin and the tokens. `request` is the user's own."""
        if isinstance(found, PlainOutput):
            raw = self._tokenized(found, name, request or Request(known=False))
            raw = replace(raw, position=position, unread_lines=found.unread_lines)
            return self._with_family(raw)
        found = self._with_family(found)
        if isinstance(found, RawText):  # A scenario.
            # Under another request, the same text may mean another message.
            intended = None if self.request else found.intended
            return replace(found, request=self._overridden(found.request), intended=intended)
        dialect = DIALECTS[found.dialect if isinstance(found, Stream) else "chat"]
        if _is_sample(name):
            found = replace(found, request=self._overridden(found.request))
        elif not _takes_request(found) and self.request:
            self.notify(f"{name} is a recording with its own request, so --request is not used")
        elif request:
            found = replace(found, request=Request(dialect.as_chat(request.body), request.known))
        if isinstance(found, Stream):
            lacks_twin = position.total == 1 and not found.twin
            if lacks_twin and (twin_file := _companion_file(name, TWIN_SUFFIX)):
                found = replace(found, twin=dialect.decode_reply(read_file_bytes(twin_file)))
            found = replace(found, position=position)
            if found.logged and found.logged.text.strip():
                from streamcheck.sources.logged import with_logged_tokens

                output = PlainOutput(found.logged.text, prompt=found.logged.prompt)
                return with_logged_tokens(found, self._tokenized(output, name, found.request))
        return found if self.tokenizer is None else _with_tokenizer(found, self.tokenizer)

    def _with_family(self, loaded: LoadedInput) -> LoadedInput:
        """The input keeps its family, so that `streamcheck.check` needs no option again."""
        own = model_family_in(with_model_family(self.families, loaded.model_family))
        return replace(loaded, model_family=own) if own else loaded

    def _overridden(self, own: Request) -> Request:
        return own.with_fields(**self.request.body) if self.request else own

    def _request_for(self, name: str) -> Request | None:
        return self.request or load_request(_companion_file(name, REQUEST_SUFFIX))

    def _tokenized(self, output: PlainOutput, name: str, request: Request) -> RawText:
        with errors_naming(name):
            if len(output.text) > MAX_RAW_BYTES:
                raise _too_much_plain_output()
            text = output.text.encode(errors="replace").decode()
            specs, families = self.parser_specs, self.families
            return read_raw(text, name, request, self.tokenizer, specs, families, output.prompt)


def _read_if_long(name: str) -> Sequence[Stream | StepRecording]:
    """Read a long recording or saved stream in pieces. Return nothing for any other file."""
    with opened_if_long(name) as file, errors_naming(name):
        if not file:
            return []
        start = file.read(_START_BYTES)
        file.seek(0)
        if is_recording(start):
            return [read_recording(file, name, keeps_events=False)]
        return read_long_stream(start, file, name)


def _takes_request(found: LoadedInput | PlainOutput) -> bool:
    """A recording keeps its own request. One that was found in a paste may be the wrong one."""
    if isinstance(found, Stream):
        return not (found.is_recording and found.request.known)
    return isinstance(found, PlainOutput) or not found.request.known


def _as_plain_output(data: bytes) -> PlainOutput:
    if len(data) > MAX_RAW_BYTES:
        raise _too_much_plain_output()
    if is_recording(data) or data.lstrip().startswith((b"data: {", b"event: ")):
        raise StreamcheckError("it is a stream, not plain output: leave --raw out")
    try:
        return PlainOutput(data.decode())
    except UnicodeDecodeError as error:
        raise StreamcheckError("it is not UTF-8: save it in that encoding") from error


def _too_much_plain_output() -> StreamcheckError:
    return StreamcheckError(
        f"plain output is limited to {MAX_RAW_BYTES >> 20} MiB: keep only one reply"
    )


def load_request(name: str | None) -> Request | None:
    return Request(read_request(name)) if name else None


def _is_sample(name: str) -> bool:
    return name in SAMPLES and not os.path.isfile(name)  # noqa: PTH113 - pathlib can raise.


def read_file_or_sample(name: str, max_bytes: int = MAX_FILE_BYTES + 1) -> bytes:
    if _is_sample(name):
        return read_sample(name)
    if not os.path.lexists(name):
        from difflib import get_close_matches

        if similar := get_close_matches(name, SAMPLES, n=1, cutoff=0.85):
            raise StreamcheckError(f"{name}: no such file: did you mean the sample {similar[0]}?")
        if address := re.match(_SERVER_ADDRESS, name, re.VERBOSE | re.IGNORECASE):
            # The rest of a URL, and what precedes its host, may hold a key.
            url = "".join(address.groups(default=""))
            raise StreamcheckError(
                f"{url} is a server's address, not a file: to check that server, run "
                f"streamcheck doctor {shlex.quote(url)}"
            )
    return read_file_bytes(name, max_bytes)


def _companion_file(name: str, suffix: str) -> str | None:
    """Return the file whose name is this one's with another suffix, if that file exists."""
    if name == STDIN:
        return None
    path = str(user_path(name.removesuffix(".gz") or name).with_suffix(suffix))
    return path if os.path.isfile(path) else None  # noqa: PTH113


def _with_tokenizer(loaded: Stream | StepRecording, name: str) -> Stream | StepRecording:
    """Take the tokens' bytes from the user's tokenizer, in place of any that were recorded."""
    tokenizer, table = open_user_tokenizer(name)
    # A copy has none of the cached properties, so it is made before they are first used.
    loaded = replace(loaded, token_table=table, tokenizer=tokenizer)
    if isinstance(loaded, Stream):
        by_choice, chunk_ids = loaded.by_choice, list(loaded.chunk_ids.values())
    else:
        by_choice = loaded.unparsed_deltas
        chunk_ids = list(map(joined_token_ids, by_choice.values()))
    generated = set(chain(*chunk_ids))
    ids = [*loaded.prompt_ids, *generated]
    if isinstance(loaded, Stream):
        ids += chain(*loaded.final_ids.values())
        ids += joined_token_ids(loaded.twin.choices if loaded.twin else ())
    if not generated:
        ids += (token.id for sent in chain(*by_choice.values()) for token in sent.logprobs or ())
    table.add(load_vocabulary(name).look_up(ids))
    if table.unknown(generated) or not tokens_match_deltas(by_choice, table):
        raise StreamcheckError(
            f"{loaded.source}: with the tokenizer {name}, its token IDs do not decode to its text: "
            "pass the tokenizer of the model that the server ran"
        )
    return loaded
