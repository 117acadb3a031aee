"""Qwen3 and its relatives. A call is in JSON (the Hermes format) or in XML (Qwen3-Coder's).

A reply with reasoning, content and a call in JSON:

    <think>
    Hm.
    </think>

    Ok.
    <tool_call>
    {"name": "get_tide", "arguments": {"port": "Brest"}}
    </tool_call>

The same call in XML:

    <tool_call>
    <function=get_tide>
    <parameter=port>
    Brest
    </parameter>
    </function>
    </tool_call>
"""

from streamcheck_parsers.family import AnswerLayout, Family
from streamcheck_parsers.formats import CallFormat, JsonWithName, ReasoningFormat, Tagged

_SECTION_TEMPLATE = "<tool_call>\n{calls}\n</tool_call>"

QWEN3 = Family(
    name="qwen3",
    title="Qwen3, Qwen3-Coder and later",
    model_names=("qwen", "qwq", "hermes"),
    reasoning=(ReasoningFormat(("qwen3", "qwen3-thinking"), "<think>\n{text}\n</think>\n\n"),),
    calls=(
        CallFormat(
            names=("hermes", "qwen3_json", "qwen", "qwen25"),
            section_template=_SECTION_TEMPLATE,
            call_template="{arguments}",
            syntax=JsonWithName(),
            separator="\n",
            scenario_set="qwen3",
        ),
        CallFormat(
            names=("qwen3_xml", "qwen3_coder"),
            section_template=_SECTION_TEMPLATE,
            call_template="<function={name}>\n{arguments}</function>",
            syntax=Tagged(("<parameter={key}>\n{value}\n</parameter>\n",)),
            separator="\n",
            scenario_set="qwen3_xml",
        ),
    ),
    marker_tokens=("<think>", "</think>", "<tool_call>", "</tool_call>"),
    prompt_template="<|im_start|>user\n{text}<|im_end|>\n<|im_start|>assistant\n",
    turn_start="<|im_start|>",
    stop_tokens=("<|im_end|>",),
    other_special_tokens=("<|endoftext|>",),
    thinking_off_suffix="<think>\n\n</think>\n\n",
    answer_layout=AnswerLayout(text_and_calls="{text}\n{calls}"),
)
