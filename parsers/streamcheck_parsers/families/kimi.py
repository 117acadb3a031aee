"""Kimi K2 and K3. Neither writes the newlines in these examples.

K2 gives each call an ID that contains its name:

    <think>Hm.</think>Ok.<|tool_calls_section_begin|>
    <|tool_call_begin|>functions.get_tide:0<|tool_call_argument_begin|>{"port": "Brest"}
    <|tool_call_end|><|tool_calls_section_end|>

K3 builds every tag from three special tokens, and puts a frame around the content:

    <|open|>think<|sep|>Hm.<|close|>think<|sep|>
    <|open|>response<|sep|>Ok.<|close|>response<|sep|>
    <|open|>tools<|sep|><|open|>call tool="get_tide" index="1"<|sep|>
    <|open|>argument key="port" type="string"<|sep|>Brest<|close|>argument<|sep|>
    <|close|>call<|sep|><|close|>tools<|sep|><|close|>message<|sep|>
"""

from streamcheck_parsers.family import AnswerLayout, Family
from streamcheck_parsers.formats import CallFormat, Json, ReasoningFormat, Tagged

_K2_CALLS = CallFormat(
    names=("kimi_k2",),
    section_template="<|tool_calls_section_begin|>{calls}<|tool_calls_section_end|>",
    call_template="<|tool_call_begin|>{optional:functions.}{name}:{index}"
    "<|tool_call_argument_begin|>{arguments}<|tool_call_end|>",
    syntax=Json(),
    calls_share_section=True,
    scenario_set="kimi_k2",
)

K2 = Family(
    name="kimi_k2",
    title="Kimi K2",
    model_names=("kimi",),
    reasoning=(ReasoningFormat(("kimi_k2",)),),
    calls=(_K2_CALLS,),
    marker_tokens=("<think>", "</think>", *_K2_CALLS.markers),
    prompt_template="<|im_user|>user<|im_middle|>{text}<|im_end|><|im_assistant|>assistant<|im_middle|>",
    turn_start="<|im_middle|>",
    stop_tokens=("<|im_end|>",),
    other_special_tokens=("<|im_system|>",),
    thinking_off_suffix="<think></think>",
)

_RESPONSE_START, _RESPONSE_END = "<|open|>response<|sep|>", "<|close|>response<|sep|>"
_MESSAGE_END = "<|close|>message<|sep|>"

K3 = Family(
    name="kimi_k3",
    title="Kimi K3",
    model_names=("kimik3",),
    reasoning=(ReasoningFormat(("kimi_k3",), "<|open|>think<|sep|>{text}<|close|>think<|sep|>"),),
    calls=(
        CallFormat(
            names=("kimi_k3",),
            section_template="<|open|>tools<|sep|>{calls}<|close|>tools<|sep|>",
            call_template=(
                '<|open|>call tool="{name}" index="{number}"<|sep|>{arguments}<|close|>call<|sep|>'
            ),
            syntax=Tagged(
                (
                    '<|open|>argument key="{key}" type="{type}"<|sep|>'
                    "{value}<|close|>argument<|sep|>",
                ),
                escapes_keys=True,
            ),
            calls_share_section=True,
            scenario_set="kimi_k3",
        ),
    ),
    marker_tokens=("<|open|>", "<|close|>", "<|sep|>"),
    markers_are_special=True,
    prompt_template=f'<|open|>message role="user"<|sep|>{{text}}{_MESSAGE_END}<|end_of_msg|>'
    '<|open|>message role="assistant"<|sep|>',
    turn_start="<|end_of_msg|>",
    stop_tokens=("<|end_of_msg|>",),
    thinking_on_suffix="<|open|>think<|sep|>",
    thinking_off_suffix=_RESPONSE_START,
    frames=(_RESPONSE_START, _RESPONSE_END, _MESSAGE_END),
    stripped_markup_patterns=(
        r'call tool="[^"]+" index="\d+"',
        "thinkresponse",
        r"responsemessage\Z",
    ),
    answer_layout=AnswerLayout(
        text_only=f"{_RESPONSE_START}{{text}}{_RESPONSE_END}{_MESSAGE_END}",
        calls_only=f"{_RESPONSE_START}{_RESPONSE_END}{{calls}}{_MESSAGE_END}",
        text_and_calls=f"{_RESPONSE_START}{{text}}{_RESPONSE_END}{{calls}}{_MESSAGE_END}",
    ),
)
