"""Phrases that say what an input is, and how each thing about it was found out."""

from streamcheck.analysis.result import Analysis
from streamcheck.model.cause import Cause
from streamcheck.model.generation import TokenOrigin
from streamcheck.model.inputs import LoadedInput, RawText, StepRecording
from streamcheck.model.stream import Stream
from streamcheck.model.wording import count, quote, shorten
from streamcheck.wire import DIALECTS

_TOKEN_ORIGINS = {
    TokenOrigin.CHUNK_IDS: "recorded IDs, decoded with {source}",
    TokenOrigin.FINAL_IDS: "recorded IDs, sent after the last chunk and decoded with {source}",
    TokenOrigin.LOGPROBS: "inferred IDs, from the logprobs",
    TokenOrigin.DELTAS: "inferred IDs, from writing the deltas back into markup, using {source}",
    TokenOrigin.LOGGED_TEXT: "inferred IDs, from the text in the server's log, using {source}",
    TokenOrigin.RAW_TEXT: "inferred IDs, from the text, using {source}",
}


def chunk_count(loaded: LoadedInput) -> int:
    """Count a stream's chunks. Without a server, each step counts as a chunk."""
    if isinstance(loaded, RawText):
        return len(loaded.generation.token_ids)
    return len(loaded.chunks if isinstance(loaded, Stream) else loaded.steps)


def server_version(loaded: LoadedInput) -> str | None:
    if isinstance(loaded, StepRecording):
        return loaded.engine_version
    return loaded.server_version if isinstance(loaded, Stream) else None


def summary(analysis: Analysis) -> str:
    loaded = analysis.loaded
    version, stops = server_version(loaded), loaded.request.stop_strings
    facts = [
        count(chunk_count(loaded), "chunk"),
        f"model {shorten(loaded.model)}" if loaded.model else "",
        f"{'server' if analysis.stream else 'vLLM'} {shorten(version)}" if version else "",
        f"stop {', '.join(map(quote, stops))}" if stops else "",
    ]
    return ", ".join(filter(None, facts))


def how_it_was_read(analysis: Analysis) -> str:
    """Describe the dialect and what was left out, unless it is a complete chat stream."""
    stream = analysis.stream
    if not stream:
        return ""
    is_usual = (stream.dialect, stream.form) == ("chat", "chunks") and not stream.pasted_twin
    if is_usual and not (stream.is_excerpt or stream.ignored_lines):
        return ""
    title, length = DIALECTS[stream.dialect].title, len(stream.chunks)
    text = {
        "chunks": f"{count(length, 'chunk')} of {title}",
        "choices": f"the choices of {count(length, 'chunk')}",
        "deltas": f"the deltas of {count(length, 'chunk')}",
        "vLLM's log": f"{count(length, 'chunk')} from vLLM's log",
        "reply": f"a non-streamed reply of {title}",
        "part of a reply": "a part of a non-streamed reply",
        "error": "an HTTP error" if stream.error_status else "an error message",
    }[stream.form]
    text += ", treated as an excerpt" if stream.is_excerpt else ""
    text += ", with the generated text from the log" if stream.has_logged_tokens else ""
    text += ", and a non-streamed reply as its twin" if stream.pasted_twin else ""
    return text + (
        f"; {count(stream.ignored_lines, 'line')} ignored" if stream.ignored_lines else ""
    )


def what_was_not_understood(analysis: Analysis) -> str:
    stream = analysis.stream
    if lines := analysis.unread_lines:
        where = (
            f"line {lines[0]}"
            if len(lines) == 1
            else f"{len(lines):,} lines, from line {lines[0]},"
        )
        return f"{where} {'was' if len(lines) == 1 else 'were'} not fully understood"
    if stream and stream.unread_responses:
        return f"{count(stream.unread_responses, 'other response')} in the file could not be read"
    return ""


def server_parsers(analysis: Analysis) -> str:
    family, name = analysis.config.family, analysis.config.name
    if not analysis.config_inferred_from:
        return f"{name}, as given"
    outputs = analysis.result.outputs.values()
    if not family and any(each.calls or each.reasoning for each in outputs):
        return "not known, as no known marker shows the model's format"
    if family and not name.startswith(family.name):
        name += f" (family {family.name})"
    if any(diagnosis.kind == Cause.WRONG_TOOL_PARSER for diagnosis in analysis.diagnoses):
        return f"the model needs {name}, which the server does not seem to have"
    return f"{name}, inferred from {analysis.config_inferred_from}"


def family(analysis: Analysis) -> str:
    detected = analysis.detected
    if detected.is_given:
        return f"{detected.family and detected.family.name}, from the parsers given"
    return f"{detected.family.name}, from {detected.reason}" if detected.family else ""


def origin_of_tokens(analysis: Analysis) -> str:
    return _TOKEN_ORIGINS[analysis.tokens.origin].format(source=analysis.tokens.table.source)


def origin_of_steps(analysis: Analysis) -> str:
    loaded = analysis.loaded
    if analysis.tokens.origin is TokenOrigin.FINAL_IDS and not analysis.what_if.changes_step_sizes:
        return "steps inferred from the deltas"
    if analysis.has_what_if or isinstance(loaded, Stream):
        return "steps simulated from the IDs"
    if isinstance(loaded, RawText):
        return "one token a step"
    if loaded.saved_what_if:
        return f"simulated steps that were saved ({shorten(loaded.saved_what_if, 200)})"
    if chunk := analysis.steps_differ_at:
        return f"the engine's real steps, which differ from the simulated ones from chunk {chunk}"
    return "the engine's real steps, which equal the simulated ones"
