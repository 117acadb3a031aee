"""Builds small streams whose tokens and deltas are written out in the test."""

import json

from msgspec.structs import replace

from streamcheck.families import builtin_families
from streamcheck.model.request import Request
from streamcheck.sources.saved import read_saved_file
from streamcheck_parsers.boundary import Token
from tests.rig.script import TOOLS

FAMILIES = builtin_families()
EOS = "<|im_end|>"
PROMPT = ("<|im_start|>", "user\nHi", EOS, "\n", "<|im_start|>", "assistant\n")
MARKERS = ("<think>", "</think>", "<tool_call>", "</tool_call>")
WITH_TOOLS = {"tools": TOOLS}
SERVER_ONLY_RULES = {"aborted", "compat", "event-order", "token-count", "twin-mismatch"}
"""These judge the wire, so they are listed as skipped for a replayed parser."""


def row(tokens=(), r="", c="", *, name=None, args=None, index=0, finish=None, **fields):
    """One chunk's choice. `tokens` is a list, or a string with ¦ between them."""
    tokens = tokens.split("¦") if isinstance(tokens, str) else list(tokens)
    delta = {key: text for key, text in (("reasoning", r), ("content", c)) if text}
    if name is not None or args is not None:
        identity = {"id": f"id{index}"} if name else {}
        function = {"name": name, "arguments": args}
        delta["tool_calls"] = [{"index": index, **identity, "function": function}]
    return {"tokens": tokens, "delta": delta, "finish_reason": finish, **fields}


def sse(*events):
    lines = [event if isinstance(event, str) else json.dumps(event) for event in events]
    return "".join(f"data: {line}\n\n" for line in lines).encode()


def stream(*rows, request=None, prompt=PROMPT, ids=True, tail=(), special=(), model="m"):
    """The role goes in chunk 1, so the first row is chunk 2. `request=False` leaves it unknown."""
    table = {}

    def id_of(token):
        data = token if isinstance(token, bytes) else token.encode()
        is_special = data.startswith(b"<|") or token in special
        new = Token(len(table) + 10, data, is_special or token in MARKERS, is_special)
        return table.setdefault(data, new).id

    first = {"model": model, "choices": [{"index": 0, "delta": {"role": "assistant"}}]}
    if ids and prompt:
        first["prompt_token_ids"] = [id_of(token) for token in prompt]
    events = [first]
    for choice in map(dict, rows):
        tokens = choice.pop("tokens")
        if ids:
            choice["token_ids"] = [id_of(token) for token in tokens]
        events.append({"choices": [{"index": choice.pop("choice", 0), **choice}]})
    built = read_saved(sse(*events, *tail, "[DONE]"), "test")
    built.token_table.source = "the test"
    built.token_table.add(table.values())
    return built if request is False else replace(built, request=Request(request or {}))


def end(finish="stop", **fields):
    return row([EOS], finish=finish, **fields)


def thinking(text="Hm."):
    return [row("<think>"), row(f"\n¦{text}¦\n", r=f"\n{text}\n"), row("</think>")]


def calling(generated, sent=None, name="get_tide", index=0):
    """A call's rows: `generated` are the arguments in the tokens, `sent` those in the delta."""
    return [
        row("<tool_call>"),
        row(f'\n{{"name": "{name}",', name=name, index=index),
        row(
            f' "arguments": {generated}}}\n', args=generated if sent is None else sent, index=index
        ),
        row("</tool_call>"),
    ]


def found(report, *severities):
    """The findings as (rule, severity, chunk). Notes are left out unless asked for."""
    return [
        (finding.rule, finding.severity, finding.chunk)
        for finding in report.findings
        if finding.severity in (severities or ("error", "warning"))
    ]


def found_in_stream(result):
    """The same for a replayed parser, without the findings on its non-streaming path."""
    return found(replace(result, findings=[f for f in result.findings if not f.is_non_streaming]))


def read_saved(data, source):
    """The one stream or reply in a file with these bytes."""
    [stream] = read_saved_file(data, source, FAMILIES)
    return stream
