"""gpt-oss, whose Harmony format writes a reply as a series of messages.

Each message's header has a channel, and may have a recipient. These three are reasoning, content
and a tool call. The model writes no newline between them:

    <|channel|>analysis<|message|>The tide table will know.<|end|>
    <|start|>assistant<|channel|>commentary<|message|>Checking now.<|end|>
    <|start|>assistant<|channel|>commentary to=functions.get_tide <|constrain|>json<|message|>{…}

`<|call|>` ends a call, and the turn with it. An answer with no call is in the `final` channel.
"""

from dataclasses import replace

from streamcheck_parsers.family import AnswerLayout, Family
from streamcheck_parsers.formats import CallFormat, Json, ReasoningFormat

_MESSAGE_START = "<|start|>assistant"
_BUILTIN_TOOL_PREFIXES = ("python", "browser.", "container.", "assistant")


def _reasoning_format(header: str) -> ReasoningFormat:
    return ReasoningFormat(
        names=("openai_gptoss", "gpt-oss"),
        template=header + "{anything}<|message|>{text}<|end|>",
        can_repeat=True,
    )


def _call_formats(recipient: str, builtin_tool_prefixes: tuple[str, ...]) -> list[CallFormat]:
    """Return a format for each order in which the model writes the fields of a call's header."""
    channel = "<|channel|>{word:commentary}"
    headers = (
        channel + recipient + "{anything: <|constrain|>json}",
        channel + " <|constrain|>json" + recipient + "{anything}",
        recipient + "{anything:<|channel|>commentary json}",
    )
    return [
        CallFormat(
            names=("openai", "gpt-oss", "harmony"),
            section_template="{calls}",
            call_template=header + "<|message|>{arguments}<|call|>",
            syntax=Json(),
            separator=_MESSAGE_START,
            # Without a marker before it, `to=` counts only at the start of a message.
            allows_bare_calls=header.startswith(recipient),
            builtin_tool_prefixes=builtin_tool_prefixes,
        )
        for header in headers
    ]


_USUAL_CALLS, *_OTHER_CALLS = (
    *_call_formats(" to=functions.{name}", ()),
    *_call_formats(" to={name}", _BUILTIN_TOOL_PREFIXES),
)

GPT_OSS = Family(
    name="openai_gptoss",
    title="gpt-oss (Harmony)",
    model_names=("gptoss",),
    reasoning=(
        _reasoning_format("<|channel|>analysis"),
        # A message to a built-in tool is part of the reasoning.
        _reasoning_format("<|channel|>{word} to={name}"),
        _reasoning_format(" to={name}"),
    ),
    calls=(replace(_USUAL_CALLS, scenario_set="openai_gptoss"), *_OTHER_CALLS),
    marker_tokens=(
        "<|start|>",
        "<|channel|>",
        "<|constrain|>",
        "<|message|>",
        "<|end|>",
        "<|call|>",
    ),
    markers_are_special=True,
    prompt_template="<|start|>user<|message|>{text}<|end|>",
    turn_start="<|start|>",
    stop_tokens=("<|return|>", "<|end|>", "<|call|>"),
    thinking_on_suffix=_MESSAGE_START,
    thinking_off_suffix=_MESSAGE_START,
    frames=("<|channel|>{anything:final}<|message|>", _MESSAGE_START, "<|end|>"),
    stripped_markup_patterns=(
        "assistant(?:final|analysis|commentary)",
        r"(?:commentary|analysis|assistant) to=functions\.",
        r"\A(?:analysis|final)(?=[A-Z][a-z ])",
    ),
    answer_layout=AnswerLayout(
        text_only=f"{_MESSAGE_START}<|channel|>final<|message|>{{text}}",
        calls_only=f"{_MESSAGE_START}{{calls}}",
        text_and_calls=f"{_MESSAGE_START}<|channel|>commentary<|message|>{{text}}<|end|>"
        f"{_MESSAGE_START}{{calls}}",
    ),
)
