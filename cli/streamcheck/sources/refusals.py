"""Says what a file looks like when it has nothing to check, and what to do about that."""

import re

from streamcheck.model.credentials import MASK
from streamcheck.model.wording import quote

_SEARCHED_BYTES = 1 << 16
# Everything from the first sign of an API key onwards, such as `Authorization: Bearer abc …`.
_CREDENTIAL_AND_REST = re.compile(
    r"(authorization|bearer|api.?key|\bsk-).*", re.IGNORECASE | re.DOTALL
)
_API_KEY = re.compile(
    r"""(?i)(\bbearer +|api[-_]?key["']? ?[:=] ?["']?)[\w.~+/=-]{8,}|\bsk-[\w-]{12,}"""
)
_KEY_END = r"""\\*["']?\s*[:=]\s*"""
_UNSUPPORTED_APIS = {
    "Gemini's own API": rf"\bcandidates{_KEY_END}\[|\busageMetadata\b|\bGenerateContentResponse\(",
    "Bedrock's own API": (
        rf"\b(contentBlock(Delta|Start|Stop|Index)|messageSt(art|op)|toolUseId){_KEY_END}"
        rf"|:event-type|\blatencyMs{_KEY_END}|\boutput{_KEY_END}\{{\s*\W{{0,2}}message{_KEY_END}\{{"
    ),
    "Cohere's own API": (
        r"""["'](text-generation|stream-(start|end)|content-delta|message-(start|end)"""
        rf"""|tool-plan-delta)\\*["']|\b(generation_id|tool_plan|billed_units){_KEY_END}"""
    ),
    "llama.cpp's own /completion API": r'"stop": ?false, ?"id_slot"|"id_slot": ?\d+, ?"stop"',
    "OpenAI's Assistants API": r"""(["']|event: ?)thread\.(run|message|created)\b""",
}
_UNSUPPORTED_API = re.compile(
    "|".join(f"(?P<api{n}>{pattern})" for n, pattern in enumerate(_UNSUPPORTED_APIS.values()))
)
_REQUEST = rf"\bmessages{_KEY_END}\["
_WHOLE_REPLY = r'"(object|type)"\s*:\s*"(chat\.completion|response|message)"'
PARSER_ERROR = (
    r"(?i)XML syntax error|JSONDecodeError|is not valid JSON"
    r"|Error (in extracting|trying to handle streaming) tool|tool call parsing failed"
    r"|(fail\w{0,3}|error|unable) (to )?pars\w{1,3} .{0,20}(tool|input|argum)"
    r"|invalid character .{3,6} (after|looking|in)|unexpected end of JSON input"
)
"""What a server or a client says when it cannot parse a reply."""
_OTHER_INPUTS = {
    r'"type"\s*:\s*"streamcheck"': "this is a recording with other text before its first line",
    r"\b(delta|message|function|choices): \[ ?\[?(Object|Array)\]": (
        "Node printed [Object] in place of the reply's text: log JSON.stringify(chunk) instead"
    ),
    r"={5,} Ai Message ={5,}": (
        "LangChain's pretty_print leaves out what the server sent: print the message's repr instead"
    ),
    r"(?m)^data: ?\{.*[^}\s]\s*$": "its events are truncated before any text: paste more of them",
    r"\A(event: ?[\w.]+\s*)+\Z": "it has only the names of events: paste their data lines too",
    r"""(?m)(^((["']).*\3|null|None)$\n?){3}""": (
        "these are strings with no field names, so they could be tokens or any channel's deltas: "
        "print the whole deltas, as with jq -c '.choices[0].delta'"
    ),
    r"\{%-? *(if|for|set) ": "this is a chat template, not a reply",
    rf"\b(choices|delta|tool_calls){_KEY_END}[\[{{].*(\n.*){{0,3}}(finish_reason|\"delta\")": (
        "it has what look like chunks or a reply, but too damaged to read: save the server's bytes "
        "as they come, with curl -N or streamcheck capture"
    ),
    r"\bdelta_(text|token_ids): ": (
        "this is the debug log of one of vLLM's parsers, which shows neither the whole output nor "
        "what was sent: serve with --enable-log-requests --enable-log-outputs, and paste that log"
    ),
    r"""\bchoices\W{0,2}[:=] ?\[\s*\]""": (
        "it has only a chunk or a reply with no choices, and so no text: paste the others too"
    ),
    r"""(?m)^[^"\n]*",\n\s*"(role|refusal|tool_calls)": """: (
        "it starts inside a reply's text, so it does not show which field that is: paste the reply "
        "from its start"
    ),
    PARSER_ERROR: (
        "this is a parser's error that does not quote the model's output, so there is nothing to "
        "judge: record the request with streamcheck capture, or paste the server's log"
    ),
    r"(?m)^Traceback \(most recent|^\s+at \S+ \(.*:\d+\)": (
        "this is a stack trace with no reply in it: put streamcheck proxy between the client and "
        "the server to record one"
    ),
    r"(?i)^<(!doctype|html)": "this is a web page, not a stream: check the URL, and any proxy",
    # The next line after the quote that closes the body is neither an option nor a fence.
    rf"(?s)\A(?>.*?\bcurl\b)(?>.*?{_REQUEST}).*\}}\s*'[^\n]*\n\s*[^\s`-]": (
        "this is a curl command, but what follows it is no chunk or reply: if that is an error, "
        "streamcheck doctor URL looks for its cause, and if it is the model's text, paste it alone "
        "and pass --raw"
    ),
    rf"(?s)\A(?>.*?\bcurl\b).*{_REQUEST}": (
        "this is a curl command, and no reply follows it: paste its output too, or send the "
        "request with streamcheck capture"
    ),
    r"(?m)^\s*(import \w|from [\w.]+ import |const \w+ = )": (
        "this is source code, not a stream: paste what it prints"
    ),
    _REQUEST: "this is a request, not a stream: send it with streamcheck capture --request",
    _WHOLE_REPLY: "this is a non-streamed reply with nothing in it",
}
"""Maps a telltale pattern to what it shows. The first that matches counts."""


def without_api_keys(text: str) -> str:
    """Mask the keys in text whose edges are not certain, so that it may include a curl command."""
    return _API_KEY.sub(lambda found: (found[1] or "") + MASK, text)


def unsupported_api(text: str) -> str | None:
    """Name the API that the text is from, if it is one that streamcheck knows and cannot read."""
    found = _UNSUPPORTED_API.search(text, 0, _SEARCHED_BYTES)
    return list(_UNSUPPORTED_APIS)[int(str(found.lastgroup)[3:])] if found else None


def why_unreadable(data: bytes) -> str:
    """Return an error message that says what the data is instead. It never quotes an API key."""
    start = data[:_SEARCHED_BYTES].decode(errors="replace").strip()
    if not start:
        return "it is empty"
    if api := unsupported_api(start):
        return (
            f"this is {api}, which is not supported: use the provider's endpoint for chat "
            "completions, or a gateway that translates to it"
        )
    if "\0" in start[:256]:
        return "not a stream: it is a binary file"
    # Only the start of each line is searched, which keeps the patterns quick on any input.
    lines = "\n".join(line[:400] for line in start.split("\n")[:400])
    for pattern, description in _OTHER_INPUTS.items():
        if re.search(pattern, lines):
            return description
    opening = quote(_CREDENTIAL_AND_REST.sub("…", start[:4096])[:40])
    return (
        f"not a stream: no line has a chunk, a reply or a known family's markup (it starts "
        f"{opening}); if it is a model's output, pass --raw"
    )


def why_not_a_stream(body: bytes) -> str:
    """Say what a server sent in place of the stream that it was asked for."""
    start = body[:_SEARCHED_BYTES].decode(errors="replace").strip()[:4096]
    if not start:
        return "it is empty"
    if re.search(_WHOLE_REPLY, start):
        return "this is a non-streamed reply, not a stream"
    if api := unsupported_api(start):
        return f"this is {api}, which is not supported"
    opening = quote(_CREDENTIAL_AND_REST.sub("…", start)[:40])
    return f"not a stream: no line holds a chunk (it starts {opening})"
