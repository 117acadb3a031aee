from streamcheck_parsers.family import Family
from streamcheck_parsers.formats import CallFormat, JsonWithName, Pythonic

LLAMA3 = Family(
    name="llama3_json",
    title="Llama 3",
    model_names=("llama3",),
    reasoning=(),
    calls=(
        CallFormat(
            ("llama3_json", "llama4_json", "llama3"),
            "<|python_tag|>{calls}",
            "{arguments}",
            JsonWithName("parameters"),
            between="{maybe:;} ",
            shares_section=True,
            bare=True,
            scenarios="llama3_json",
        ),
        CallFormat(("llama3_json",), "<|python_tag|>{calls}", "{name}.call{arguments}", Pythonic()),
    ),
    tokens=("<|python_tag|>",),
    special=True,
    prompt="<|begin_of_text|><|start_header_id|>user<|end_header_id|>\n\n{text}<|eot_id|>"
    "<|start_header_id|>assistant<|end_header_id|>\n\n",
    turn_start="<|start_header_id|>",
    turn_ends=("<|eot_id|>", "<|eom_id|>"),
    other_tokens=("<|end_of_text|>",),
    thinking=None,
)
LLAMA4 = Family(
    name="llama4_pythonic",
    title="Llama 4",
    model_names=("llama4",),
    reasoning=(),
    calls=(
        CallFormat(
            ("llama4_pythonic", "pythonic"),
            "<|python_start|>{calls}<|python_end|>",
            "{name}{arguments}",
            Pythonic(),
            between=", ",
            shares_section=True,
            listed=True,
            bare=True,
            scenarios="llama4_pythonic",
        ),
    ),
    tokens=("<|python_start|>", "<|python_end|>"),
    special=True,
    prompt="<|begin_of_text|><|header_start|>user<|header_end|>\n\n{text}<|eot|>"
    "<|header_start|>assistant<|header_end|>\n\n",
    turn_start="<|header_start|>",
    turn_ends=("<|eot|>",),
    other_tokens=("<|eom|>", "<|end_of_text|>"),
    thinking=None,
)
