from streamcheck_parsers.family import Family, Layout
from streamcheck_parsers.formats import CallFormat, JsonWithName, ReasoningFormat, Tagged

_SECTION = "<tool_call>\n{calls}\n</tool_call>"

QWEN3 = Family(
    name="qwen3",
    title="Qwen3, Qwen3-Coder and later",
    model_names=("qwen", "qwq", "hermes"),
    reasoning=(ReasoningFormat(("qwen3", "qwen3-thinking"), "<think>\n{text}\n</think>\n\n"),),
    calls=(
        CallFormat(
            ("hermes", "qwen3_json", "qwen", "qwen25"),
            _SECTION,
            "{arguments}",
            JsonWithName(),
            between="\n",
            scenarios="qwen3",
        ),
        CallFormat(
            ("qwen3_xml", "qwen3_coder"),
            _SECTION,
            "<function={name}>\n{arguments}</function>",
            Tagged(("<parameter={key}>\n{value}\n</parameter>\n",)),
            between="\n",
            scenarios="qwen3_xml",
        ),
    ),
    tokens=("<think>", "</think>", "<tool_call>", "</tool_call>"),
    prompt="<|im_start|>user\n{text}<|im_end|>\n<|im_start|>assistant\n",
    turn_start="<|im_start|>",
    turn_ends=("<|im_end|>",),
    other_tokens=("<|endoftext|>",),
    not_thinking="<think>\n\n</think>\n\n",
    layout=Layout(both="{text}\n{calls}"),
)
