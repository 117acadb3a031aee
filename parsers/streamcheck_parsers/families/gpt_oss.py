from dataclasses import replace

from streamcheck_parsers.family import Family, Layout
from streamcheck_parsers.formats import CallFormat, Json, ReasoningFormat

_NAMES = ("openai", "gpt-oss", "harmony")
_START = "<|start|>assistant"
_BODY = "{rest}<|message|>"
_BUILT_IN = ("python", "browser.", "container.", "assistant")
_CALLS = [
    CallFormat(
        _NAMES,
        "{calls}",
        f"{header} to={namespace}{{name}}{{rest:{rest}}}<|message|>{{arguments}}<|call|>",
        Json(),
        between=_START,
        bare=not header,
        reserved=() if namespace else _BUILT_IN,
    )
    for namespace in ("functions.", "")
    for header, rest in (
        ("<|channel|>{word:commentary}", " <|constrain|>json"),
        ("<|channel|>{word:commentary} <|constrain|>json", ""),
        ("", "<|channel|>commentary json"),
    )
]

GPT_OSS = Family(
    name="openai_gptoss",
    title="gpt-oss (Harmony)",
    model_names=("gptoss",),
    reasoning=tuple(
        ReasoningFormat(
            ("openai_gptoss", "gpt-oss"), f"{header}{_BODY}{{text}}<|end|>", repeats=True
        )
        # What the model tells a built-in tool is part of its reasoning.
        for header in ("<|channel|>analysis", "<|channel|>{word} to={name}", " to={name}")
    ),
    calls=(replace(_CALLS[0], scenarios="openai_gptoss"), *_CALLS[1:]),
    tokens=("<|start|>", "<|channel|>", "<|constrain|>", "<|message|>", "<|end|>", "<|call|>"),
    special=True,
    prompt="<|start|>user<|message|>{text}<|end|>",
    turn_start="<|start|>",
    turn_ends=("<|return|>", "<|end|>", "<|call|>"),
    thinking=_START,
    not_thinking=_START,
    frames=("<|channel|>{rest:final}<|message|>", _START, "<|end|>"),
    residue=(
        "assistant(?:final|analysis|commentary)",
        r"(?:commentary|analysis|assistant) to=functions\.",
        r"\A(?:analysis|final)(?=[A-Z][a-z ])",
    ),
    layout=Layout(
        f"{_START}<|channel|>final<|message|>{{text}}",
        f"{_START}{{calls}}",
        f"{_START}<|channel|>commentary<|message|>{{text}}<|end|>{_START}{{calls}}",
    ),
)
