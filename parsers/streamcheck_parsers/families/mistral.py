"""Mistral's models. Their markers are special tokens, and no marker ends a call.

The newer models write the first line, and the older ones a JSON list as in the second:

    [THINK]Hm.[/THINK]Ok.[TOOL_CALLS]get_tide[ARGS]{"port": "Brest"}
    Ok.[TOOL_CALLS][{"name": "get_tide", "arguments": {"port": "Brest"}}]
"""

from dataclasses import replace

from streamcheck_parsers.family import Family
from streamcheck_parsers.formats import CallFormat, Json, JsonWithName, ReasoningFormat

_NAMES = ("mistral",)
_SECTION_TEMPLATE = "[TOOL_CALLS]{calls}"

_JSON_LIST_CALLS = CallFormat(
    names=_NAMES,
    section_template=_SECTION_TEMPLATE,
    call_template="{arguments}",
    syntax=JsonWithName(),
    separator=", ",
    calls_share_section=True,
    calls_in_brackets=True,
    scenario_set="mistral_list",
)

MISTRAL = Family(
    name="mistral",
    title="Mistral, Magistral and Devstral",
    model_names=("mistral", "magistral", "devstral", "ministral"),
    reasoning=(
        ReasoningFormat(_NAMES, "[THINK]{text}[/THINK]"),
        ReasoningFormat(_NAMES, "<think>\n{text}\n</think>\n"),
    ),
    calls=(
        CallFormat(
            names=_NAMES,
            section_template=_SECTION_TEMPLATE,
            call_template="{name}[ARGS]{arguments}",
            syntax=Json(),
            scenario_set="mistral",
        ),
        CallFormat(
            names=_NAMES,
            section_template=_SECTION_TEMPLATE,
            call_template="{name}[CALL_ID]{word:a1b2c3d4e}[ARGS]{arguments}",
            syntax=Json(),
        ),
        CallFormat(
            names=_NAMES,
            section_template=_SECTION_TEMPLATE,
            call_template="{name}{arguments}",
            syntax=Json(),
        ),
        replace(_JSON_LIST_CALLS, scenario_set=None),
    ),
    marker_tokens=("[THINK]", "[/THINK]", "[TOOL_CALLS]", "[CALL_ID]", "[ARGS]"),
    markers_are_special=True,
    prompt_template="<s>[INST]{text}[/INST]",
    turn_start="[/INST]",
    stop_tokens=("</s>",),
    other_special_tokens=("[TOOL_RESULTS]", "[/TOOL_RESULTS]"),
)
# Engines distinguish these older models by a vocabulary that lacks [ARGS].
MISTRAL_LIST = replace(
    MISTRAL,
    name="mistral_list",
    title="Mistral 7B, Nemo and Mixtral",
    model_names=("mixtral", "mistralnemo", "mistral7b"),
    reasoning=(),
    calls=(_JSON_LIST_CALLS,),
    marker_tokens=("[TOOL_CALLS]",),
    thinking_on_suffix=None,
)
