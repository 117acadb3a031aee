from dataclasses import replace

from streamcheck_parsers.family import Family
from streamcheck_parsers.formats import CallFormat, Json, JsonWithName, ReasoningFormat

_NAMES = ("mistral",)
_SECTION = "[TOOL_CALLS]{calls}"

_LIST = CallFormat(
    _NAMES,
    _SECTION,
    "{arguments}",
    JsonWithName(),
    between=", ",
    shares_section=True,
    listed=True,
    scenarios="mistral_list",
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
        CallFormat(_NAMES, _SECTION, "{name}[ARGS]{arguments}", Json(), scenarios="mistral"),
        CallFormat(_NAMES, _SECTION, "{name}[CALL_ID]{word:a1b2c3d4e}[ARGS]{arguments}", Json()),
        CallFormat(_NAMES, _SECTION, "{name}{arguments}", Json()),
        replace(_LIST, scenarios=None),
    ),
    tokens=("[THINK]", "[/THINK]", "[TOOL_CALLS]", "[CALL_ID]", "[ARGS]"),
    special=True,
    prompt="<s>[INST]{text}[/INST]",
    turn_start="[/INST]",
    turn_ends=("</s>",),
    other_tokens=("[TOOL_RESULTS]", "[/TOOL_RESULTS]"),
)
# Engines tell the two apart by whether the vocabulary has [ARGS].
OLDER = replace(
    MISTRAL,
    name="mistral_list",
    title="Mistral 7B, Nemo and Mixtral",
    model_names=("mixtral", "mistralnemo", "mistral7b"),
    reasoning=(),
    calls=(_LIST,),
    tokens=("[TOOL_CALLS]",),
    thinking=None,
)
