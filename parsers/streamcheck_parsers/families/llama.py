"""Llama 3 and 4. They have no reasoning, and may start a reply with a call that has no marker.

Llama 3 writes one of the first two lines, and Llama 4 the third:

    <|python_tag|>{"name": "get_tide", "parameters": {"port": "Brest"}}
    <|python_tag|>get_tide.call(port="Brest")
    <|python_start|>[get_tide(port="Brest")]<|python_end|>
"""

from streamcheck_parsers.family import Family
from streamcheck_parsers.formats import CallFormat, JsonWithName, Pythonic

LLAMA3 = Family(
    name="llama3_json",
    title="Llama 3",
    model_names=("llama3",),
    reasoning=(),
    calls=(
        CallFormat(
            names=("llama3_json", "llama4_json", "llama3"),
            section_template="<|python_tag|>{calls}",
            call_template="{arguments}",
            syntax=JsonWithName(arguments_key="parameters"),
            separator="{optional:;} ",
            calls_share_section=True,
            allows_bare_calls=True,
            scenario_set="llama3_json",
        ),
        CallFormat(
            names=("llama3_json",),
            section_template="<|python_tag|>{calls}",
            call_template="{name}.call{arguments}",
            syntax=Pythonic(),
        ),
    ),
    marker_tokens=("<|python_tag|>",),
    markers_are_special=True,
    prompt_template="<|begin_of_text|><|start_header_id|>user<|end_header_id|>\n\n{text}<|eot_id|>"
    "<|start_header_id|>assistant<|end_header_id|>\n\n",
    turn_start="<|start_header_id|>",
    stop_tokens=("<|eot_id|>", "<|eom_id|>"),
    other_special_tokens=("<|end_of_text|>",),
    thinking_on_suffix=None,
)
LLAMA4 = Family(
    name="llama4_pythonic",
    title="Llama 4",
    model_names=("llama4",),
    reasoning=(),
    calls=(
        CallFormat(
            names=("llama4_pythonic", "pythonic"),
            section_template="<|python_start|>{calls}<|python_end|>",
            call_template="{name}{arguments}",
            syntax=Pythonic(),
            separator=", ",
            calls_share_section=True,
            calls_in_brackets=True,
            allows_bare_calls=True,
            scenario_set="llama4_pythonic",
        ),
    ),
    marker_tokens=("<|python_start|>", "<|python_end|>"),
    markers_are_special=True,
    prompt_template="<|begin_of_text|><|header_start|>user<|header_end|>\n\n{text}<|eot|>"
    "<|header_start|>assistant<|header_end|>\n\n",
    turn_start="<|header_start|>",
    stop_tokens=("<|eot|>",),
    other_special_tokens=("<|eom|>", "<|end_of_text|>"),
    thinking_on_suffix=None,
)
