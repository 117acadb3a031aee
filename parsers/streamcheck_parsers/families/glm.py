from dataclasses import replace

from streamcheck_parsers.family import Family, Layout
from streamcheck_parsers.formats import CallFormat, ReasoningFormat, Tagged

_CALLS = CallFormat(
    ("glm45", "glm"),
    "<tool_call>{calls}</tool_call>",
    "{name}\n{arguments}",
    Tagged(("<arg_key>{key}</arg_key>\n<arg_value>{value}</arg_value>\n",)),
    between="\n",
    scenarios="glm45",
)

GLM45 = Family(
    name="glm45",
    title="GLM 4.5 and 4.6",
    model_names=("glm45", "glm46"),
    reasoning=(ReasoningFormat(("glm45",), "\n<think>{text}</think>"),),
    calls=(_CALLS,),
    tokens=("<think>", "</think>", *_CALLS.markers),
    prompt="[gMASK]<sop><|user|>\n{text}<|assistant|>",
    turn_start="<|assistant|>",
    turn_ends=("<|user|>", "<|observation|>"),
    other_tokens=("<|system|>", "<|endoftext|>", "[gMASK]"),
    not_thinking="\n<think></think>",
    layout=Layout("\n{text}", "\n{calls}", "\n{text}\n{calls}"),
)
GLM47 = replace(
    GLM45,
    name="glm47",
    title="GLM 4.7",
    model_names=("glm",),
    reasoning=(ReasoningFormat(("glm47",)),),
    calls=(
        CallFormat(
            ("glm47",),
            _CALLS.section,
            "{name}{arguments}",
            Tagged(("<arg_key>{key}</arg_key><arg_value>{value}</arg_value>",)),
            scenarios="glm47",
        ),
    ),
    prompt="[gMASK]<sop><|user|>{text}<|assistant|>",
    thinking="<think>",
    not_thinking="</think>",
    layout=Layout(),
)
