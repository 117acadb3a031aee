"""GLM 4.5 to 4.7. A call's name follows `<tool_call>` directly, and its arguments are tagged.

GLM 4.5 and 4.6 write this. GLM 4.7 has no newlines, and its prompt opens the reasoning.

    <think>Hm.</think>
    Ok.
    <tool_call>get_tide
    <arg_key>port</arg_key>
    <arg_value>Brest</arg_value>
    </tool_call>
"""

from dataclasses import replace

from streamcheck_parsers.family import AnswerLayout, Family
from streamcheck_parsers.formats import CallFormat, ReasoningFormat, Tagged

_CALLS = CallFormat(
    names=("glm45", "glm"),
    section_template="<tool_call>{calls}</tool_call>",
    call_template="{name}\n{arguments}",
    syntax=Tagged(("<arg_key>{key}</arg_key>\n<arg_value>{value}</arg_value>\n",)),
    separator="\n",
    scenario_set="glm45",
)

GLM45 = Family(
    name="glm45",
    title="GLM 4.5 and 4.6",
    model_names=("glm45", "glm46"),
    reasoning=(ReasoningFormat(("glm45",), "\n<think>{text}</think>"),),
    calls=(_CALLS,),
    marker_tokens=("<think>", "</think>", *_CALLS.markers),
    prompt_template="[gMASK]<sop><|user|>\n{text}<|assistant|>",
    turn_start="<|assistant|>",
    stop_tokens=("<|user|>", "<|observation|>"),
    other_special_tokens=("<|system|>", "<|endoftext|>", "[gMASK]"),
    thinking_off_suffix="\n<think></think>",
    answer_layout=AnswerLayout(
        text_only="\n{text}", calls_only="\n{calls}", text_and_calls="\n{text}\n{calls}"
    ),
)
GLM47 = replace(
    GLM45,
    name="glm47",
    title="GLM 4.7",
    model_names=("glm",),
    reasoning=(ReasoningFormat(("glm47",)),),
    calls=(
        CallFormat(
            names=("glm47",),
            section_template=_CALLS.section_template,
            call_template="{name}{arguments}",
            syntax=Tagged(("<arg_key>{key}</arg_key><arg_value>{value}</arg_value>",)),
            scenario_set="glm47",
        ),
    ),
    prompt_template="[gMASK]<sop><|user|>{text}<|assistant|>",
    thinking_on_suffix="<think>",
    thinking_off_suffix="</think>",
    answer_layout=AnswerLayout(),
)
