from streamcheck_parsers.family import Family, Layout
from streamcheck_parsers.formats import CallFormat, Json, ReasoningFormat, Tagged

_K2_CALLS = CallFormat(
    ("kimi_k2",),
    "<|tool_calls_section_begin|>{calls}<|tool_calls_section_end|>",
    "<|tool_call_begin|>{maybe:functions.}{name}:{index}"
    "<|tool_call_argument_begin|>{arguments}<|tool_call_end|>",
    Json(),
    shares_section=True,
    scenarios="kimi_k2",
)

K2 = Family(
    name="kimi_k2",
    title="Kimi K2",
    model_names=("kimi",),
    reasoning=(ReasoningFormat(("kimi_k2",)),),
    calls=(_K2_CALLS,),
    tokens=("<think>", "</think>", *_K2_CALLS.markers),
    prompt="<|im_user|>user<|im_middle|>{text}<|im_end|><|im_assistant|>assistant<|im_middle|>",
    turn_start="<|im_middle|>",
    turn_ends=("<|im_end|>",),
    other_tokens=("<|im_system|>",),
    not_thinking="<think></think>",
)

_OPEN, _CLOSE = "<|open|>response<|sep|>", "<|close|>response<|sep|>"
_END = "<|close|>message<|sep|>"

K3 = Family(
    name="kimi_k3",
    title="Kimi K3",
    model_names=("kimik3",),
    reasoning=(ReasoningFormat(("kimi_k3",), "<|open|>think<|sep|>{text}<|close|>think<|sep|>"),),
    calls=(
        CallFormat(
            ("kimi_k3",),
            "<|open|>tools<|sep|>{calls}<|close|>tools<|sep|>",
            '<|open|>call tool="{name}" index="{number}"<|sep|>{arguments}<|close|>call<|sep|>',
            Tagged(
                (
                    '<|open|>argument key="{key}" type="{type}"<|sep|>'
                    "{value}<|close|>argument<|sep|>",
                ),
                escapes_keys=True,
            ),
            shares_section=True,
            scenarios="kimi_k3",
        ),
    ),
    tokens=("<|open|>", "<|close|>", "<|sep|>"),
    special=True,
    prompt=f'<|open|>message role="user"<|sep|>{{text}}{_END}<|end_of_msg|>'
    '<|open|>message role="assistant"<|sep|>',
    turn_start="<|end_of_msg|>",
    turn_ends=("<|end_of_msg|>",),
    thinking="<|open|>think<|sep|>",
    not_thinking=_OPEN,
    frames=(_OPEN, _CLOSE, _END),
    residue=(r'call tool="[^"]+" index="\d+"', "thinkresponse", r"responsemessage\Z"),
    layout=Layout(
        f"{_OPEN}{{text}}{_CLOSE}{_END}",
        f"{_OPEN}{_CLOSE}{{calls}}{_END}",
        f"{_OPEN}{{text}}{_CLOSE}{{calls}}{_END}",
    ),
)
