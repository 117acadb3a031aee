from dataclasses import replace

from streamcheck_parsers.family import Family, Layout
from streamcheck_parsers.formats import CallFormat, Json, ReasoningFormat, Tagged

_FENCED = CallFormat(
    ("deepseek_v3",),
    "<｜tool▁calls▁begin｜>{calls}<｜tool▁calls▁end｜>",
    "<｜tool▁call▁begin｜>function<｜tool▁sep｜>{name}\n```json\n{arguments}\n```<｜tool▁call▁end｜>",
    Json(),
    between="\n",
    shares_section=True,
    scenarios="deepseek_r1",
)

R1 = Family(
    name="deepseek_r1",
    title="DeepSeek R1",
    model_names=("deepseekr1", "deepseekreasoner"),
    reasoning=(ReasoningFormat(("deepseek_r1",), "<think>\n{text}\n</think>\n\n"),),
    calls=(_FENCED,),
    tokens=("<think>", "</think>", *_FENCED.markers),
    prompt="<｜begin▁of▁sentence｜><｜User｜>{text}<｜Assistant｜>",
    turn_start="<｜Assistant｜>",
    turn_ends=("<｜end▁of▁sentence｜>",),
    thinking="<think>\n",
    not_thinking=None,
)
V3 = replace(
    R1,
    name="deepseek_v3",
    title="DeepSeek V3",
    model_names=("deepseek",),
    reasoning=(ReasoningFormat(("deepseek_v3",)),),
    calls=(replace(_FENCED, scenarios="deepseek_v3"),),
    thinking=None,
    not_thinking="",
)
V31 = replace(
    V3,
    name="deepseek_v31",
    title="DeepSeek V3.1",
    model_names=("deepseekv31",),
    calls=(
        replace(
            _FENCED,
            names=("deepseek_v31",),
            call="<｜tool▁call▁begin｜>{name}<｜tool▁sep｜>{arguments}<｜tool▁call▁end｜>",
            between="",
            scenarios="deepseek_v31",
        ),
    ),
    thinking="<think>",
    not_thinking="</think>",
)


def _dsml(version: str, reasoning: str, section: str, space: str = "") -> Family:
    name, tag = f"deepseek_v{version.replace('.', '')}", f"｜DSML｜{space}"
    parameters = tuple(
        f'<{tag}parameter name="{{key}}"{hint}>{{value}}</{tag}parameter>\n'
        for hint in (' string="{is_string}"', "")
    )
    calls = CallFormat(
        (name,),
        f"<{tag}{section}>\n{{calls}}\n</{tag}{section}>",
        f'<{tag}invoke name="{{name}}">\n{{arguments}}</{tag}invoke>',
        Tagged(parameters),
        between="\n",
        shares_section=True,
        scenarios=name,
    )
    return replace(
        V31,
        name=name,
        title=f"DeepSeek V{version}",
        model_names=(name.replace("_", ""),),
        reasoning=(ReasoningFormat((reasoning,)),),
        calls=(calls,),
        tokens=("<think>", "</think>", "｜DSML｜"),
        layout=Layout(calls="\n\n{calls}", both="{text}\n\n{calls}"),
    )


V32 = _dsml("3.2", "deepseek_v3", "function_calls")
V4 = _dsml("4", "deepseek_v4", "tool_calls")
V41 = _dsml("4.1", "deepseek_v41", "calls", space=" ")
