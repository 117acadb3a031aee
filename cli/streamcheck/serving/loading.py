"""Opens the inputs of `serve`, and runs the parser on them."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate

from msgspec import Struct

from streamcheck.analysis.result import Analysis, Replay
from streamcheck.analysis.session import Session
from streamcheck.engines.parser_under_test import ParserUnderTest
from streamcheck.errors import StreamcheckError
from streamcheck.model.inputs import LoadedInput, RawText, StepRecording
from streamcheck.model.output import Output
from streamcheck.model.schedule import UNCHANGED, Schedule
from streamcheck.model.stream import ChunkChoice, Stream
from streamcheck.serving.originals import original_responses
from streamcheck.serving.playback import Playback, Reply
from streamcheck.sources.folders import list_streams
from streamcheck.sources.loading import Loader, read_file_or_sample
from streamcheck.sources.samples import SCENARIO_PREFIX
from streamcheck_parsers.boundary import Delta

_FORMS_WITHOUT_FINISH = ("deltas", "part of a reply")
"""These pastes have no place for a finish reason, so its absence is no fault to replay."""
_OLDER_REASONING_FIELD = "reasoning_content"
_ENGINES_WITH_THAT_FIELD = ("sglang", "llama.cpp")


class PlaybackLoader(Struct, frozen=True):
    session: Session
    loader: Loader
    parser: ParserUnderTest | None = None
    what_if: Schedule = UNCHANGED

    def load(
        self, names: Sequence[str], progress: Callable[[int, int], None] = lambda *_: None
    ) -> list[Playback]:
        """Return a playback for each reply in these files and folders, in order."""
        files = [file for name in names for file in list_streams(name).streams]
        if not files:
            raise StreamcheckError("there is no reply to serve: name a finished recording")
        playbacks: list[Playback] = []
        for done, file in enumerate(files):
            progress(done, len(files))
            playbacks += self._load_file(file)
        return playbacks

    def _load_file(self, name: str) -> Iterator[Playback]:
        # Standard input can be read only once, and both its bytes and its streams are needed.
        has_bytes = not (self.loader.raw or name.startswith(SCENARIO_PREFIX))
        data = read_file_or_sample(name) if has_bytes else None
        for loaded in self.loader.load_all(name, data=data):
            if not isinstance(loaded, Stream):
                yield self._parsed(loaded)
            elif loaded.form == "error" and not loaded.is_recording:
                raise StreamcheckError(
                    f"{_name_of(loaded)}: a pasted error has no HTTP status to serve: record the "
                    "request with streamcheck proxy"
                )
            elif self.parser and any(chunk.choices for chunk in loaded.chunks):
                yield self._parsed(loaded)
            elif self.what_if != UNCHANGED and not self.parser:
                raise StreamcheckError(
                    f"{_name_of(loaded)}: other steps need a parser to run on them: add --parser"
                )
            else:
                yield _as_sent(loaded, data or b"")

    def _parsed(self, loaded: LoadedInput) -> Playback:
        parser = self.parser or self._reference_parser(loaded)
        analysis = self.session.analyse(loaded, None, [parser], self.what_if)
        [replay] = analysis.replays
        if replay.not_replayed:
            raise StreamcheckError(
                f"{_name_of(loaded)}: cannot replay {replay.parser_name}: {replay.not_replayed}"
            )
        outputs, stream = list(replay.result.outputs.values()), analysis.stream
        if parser.engine in _ENGINES_WITH_THAT_FIELD:
            reasoning_field = _OLDER_REASONING_FIELD
        else:
            reasoning_field = _reasoning_field_of(None if parser.engine else stream)
        reply = Reply(
            outputs,
            _times_of_steps(analysis, replay),
            loaded.model,
            prompt_tokens=len(analysis.tokens.prompt.ids),
            completion_tokens=sum(steps.token_ends[-1] for steps in replay.steps.values()),
            error=next((each.crash.details.summary for each in outputs if each.crash), None),
            reasoning_field=reasoning_field,
        )
        dialect = stream.dialect if stream else None
        return Playback(_name_of(loaded), loaded.request, dialect, reply)

    def _reference_parser(self, loaded: LoadedInput) -> ParserUnderTest:
        if isinstance(loaded, RawText):
            return self.session.parsers([loaded.default_parser])[0]
        family = self.session.analyse(loaded).detected.family
        return self.session.parsers([family.name if family else "none"])[0]


def _name_of(loaded: LoadedInput) -> str:
    return f"{loaded.source}{loaded.position}"


def _as_sent(stream: Stream, file: bytes) -> Playback:
    errors = (chunk.error for chunk in stream.problem_chunks if chunk.error is not None)
    outputs = [Output(choice, sent) for choice, sent in stream.by_choice.items()]
    reply = Reply(
        list(map(_finished, outputs)) if stream.form in _FORMS_WITHOUT_FINISH else outputs,
        _times_of_chunks(stream),
        stream.model,
        prompt_tokens=len(stream.prompt_ids),
        completion_tokens=stream.completion_tokens or sum(map(len, stream.chunk_ids.values())),
        error=next(errors, None),
        reasoning_field=_reasoning_field_of(stream),
    )
    originals = original_responses(stream, file)
    return Playback(_name_of(stream), stream.request, stream.dialect, reply, originals)


def _finished(output: Output) -> Output:
    if output.finish_reason:
        return output
    reason = "tool_calls" if output.calls else "stop"
    finish = ChunkChoice(output.last_chunk, output.choice, Delta(), finish_reason=reason)
    return Output(output.choice, [*output.deltas, finish])


def _reasoning_field_of(stream: Stream | None) -> str:
    chunks = stream.chunks if stream else ()
    raw = next((c.raw for c in chunks if any(sent.delta.reasoning for sent in c.choices)), b"")
    return _OLDER_REASONING_FIELD if b'"reasoning_content"' in raw else "reasoning"


def _times_of_chunks(loaded: LoadedInput) -> dict[int, float]:
    if isinstance(loaded, StepRecording):
        return {step.number: step.at for step in loaded.steps if step.at}
    return {c.number: c.at for c in loaded.chunks if c.at} if isinstance(loaded, Stream) else {}


def _times_of_steps(analysis: Analysis, replay: Replay) -> dict[int, float]:
    """A step is sent at the time when its last token arrived in the recording."""
    recorded, times = _times_of_chunks(analysis.loaded), {}
    for choice, steps in replay.steps.items() if recorded else ():
        ids_by_chunk = analysis.tokens.choices[choice].ids_by_chunk()
        chunks, ends = list(ids_by_chunk), list(accumulate(map(len, ids_by_chunk.values())))
        for chunk, token_end in zip(steps.chunks, steps.token_ends, strict=True):
            times[chunk] = recorded.get(chunks[min(bisect_left(ends, token_end), len(ends) - 1)], 0)
    return times
