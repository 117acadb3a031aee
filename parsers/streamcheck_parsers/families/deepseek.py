"""DeepSeek's families. All put reasoning in `<think>`, and they have three formats for calls.

R1 and V3 put the arguments in a Markdown fence:

    <｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>get_tide
    ```json
    {"port": "Brest"}
    ```<｜tool▁call▁end｜><｜tool▁calls▁end｜>

V3.1 has the same section, with a shorter call:

    <｜tool▁call▁begin｜>get_tide<｜tool▁sep｜>{"port": "Brest"}<｜tool▁call▁end｜>

V3.2 and later use DSML, in which only `｜DSML｜` is an added token:

    <｜DSML｜function_calls>
    <｜DSML｜invoke name="get_tide">
    <｜DSML｜parameter name="port" string="true">Brest</｜DSML｜parameter>
    </｜DSML｜invoke>
    </｜DSML｜function_calls>
"""

from dataclasses import replace

from streamcheck_parsers.family import AnswerLayout, Family
from streamcheck_parsers.formats import CallFormat, Json, ReasoningFormat, Tagged

_FENCED_CALLS = CallFormat(
    names=("deepseek_v3",),
    section_template="<｜tool▁calls▁begin｜>{calls}<｜tool▁calls▁end｜>",
    call_template="<｜tool▁call▁begin｜>function<｜tool▁sep｜>{name}\n"
    "```json\n{arguments}\n```<｜tool▁call▁end｜>",
    syntax=Json(),
    separator="\n",
    calls_share_section=True,
    scenario_set="deepseek_r1",
)
_V31_CALLS = replace(
    _FENCED_CALLS,
    names=("deepseek_v31",),
    call_template="<｜tool▁call▁begin｜>{name}<｜tool▁sep｜>{arguments}<｜tool▁call▁end｜>",
    separator="",
    scenario_set="deepseek_v31",
)

R1 = Family(
    name="deepseek_r1",
    title="DeepSeek R1",
    model_names=("deepseekr1", "deepseekreasoner"),
    reasoning=(ReasoningFormat(("deepseek_r1",), "<think>\n{text}\n</think>\n\n"),),
    calls=(_FENCED_CALLS,),
    marker_tokens=("<think>", "</think>", *_FENCED_CALLS.markers),
    prompt_template="<｜begin▁of▁sentence｜><｜User｜>{text}<｜Assistant｜>",
    turn_start="<｜Assistant｜>",
    stop_tokens=("<｜end▁of▁sentence｜>",),
    thinking_on_suffix="<think>\n",
    thinking_off_suffix=None,
)
V3 = replace(
    R1,
    name="deepseek_v3",
    title="DeepSeek V3",
    model_names=("deepseek",),
    reasoning=(ReasoningFormat(("deepseek_v3",)),),
    calls=(replace(_FENCED_CALLS, scenario_set="deepseek_v3"),),
    thinking_on_suffix=None,
    thinking_off_suffix="",
)
V31 = replace(
    V3,
    name="deepseek_v31",
    title="DeepSeek V3.1",
    model_names=("deepseekv31",),
    calls=(_V31_CALLS,),
    thinking_on_suffix="<think>",
    thinking_off_suffix="</think>",
)


def _dsml_family(
    version: str, *, reasoning_parser: str, section: str, tag_prefix: str = "｜DSML｜"
) -> Family:
    name = f"deepseek_v{version.replace('.', '')}"
    parameter = f"{tag_prefix}parameter"
    argument_templates = (
        f'<{parameter} name="{{key}}" string="{{is_string}}">{{value}}</{parameter}>\n',
        f'<{parameter} name="{{key}}">{{value}}</{parameter}>\n',
    )
    calls = CallFormat(
        names=(name,),
        section_template=f"<{tag_prefix}{section}>\n{{calls}}\n</{tag_prefix}{section}>",
        call_template=f'<{tag_prefix}invoke name="{{name}}">\n{{arguments}}</{tag_prefix}invoke>',
        syntax=Tagged(argument_templates),
        separator="\n",
        calls_share_section=True,
        scenario_set=name,
    )
    return replace(
        V31,
        name=name,
        title=f"DeepSeek V{version}",
        model_names=(name.replace("_", ""),),
        reasoning=(ReasoningFormat((reasoning_parser,)),),
        calls=(calls,),
        marker_tokens=("<think>", "</think>", "｜DSML｜"),
        answer_layout=AnswerLayout(calls_only="\n\n{calls}", text_and_calls="{text}\n\n{calls}"),
    )


V32 = _dsml_family("3.2", reasoning_parser="deepseek_v3", section="function_calls")
V4 = _dsml_family("4", reasoning_parser="deepseek_v4", section="tool_calls")
V41 = _dsml_family("4.1", reasoning_parser="deepseek_v41", section="calls", tag_prefix="｜DSML｜ ")
