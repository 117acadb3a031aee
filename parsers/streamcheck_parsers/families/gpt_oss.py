from streamcheck_parsers.family import Family, Layout
from streamcheck_parsers.formats import CallFormat, Json, ReasoningFormat

_NAMES = ("openai", "gpt-oss", "harmony")
_START = "<|start|>assistant"

GPT_OSS = Family(
    name="openai_gptoss",
    title="gpt-oss (Harmony)",
    model_names=("gptoss",),
    reasoning=(
        ReasoningFormat(
            ("openai_gptoss", "gpt-oss"),
            "<|channel|>analysis{rest}<|message|>{text}<|end|>",
            repeats=True,
        ),
    ),
    calls=(
        CallFormat(
            _NAMES,
            "{calls}",
            "<|channel|>{word:commentary} to=functions.{name}{rest: <|constrain|>json}<|message|>"
            "{arguments}<|call|>",
            Json(),
            between=_START,
            scenarios="openai_gptoss",
        ),
        CallFormat(
            _NAMES,
            "{calls}",
            " to=functions.{name}{rest:<|channel|>commentary json}<|message|>{arguments}<|call|>",
            Json(),
            between=_START,
            bare=True,
        ),
    ),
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
