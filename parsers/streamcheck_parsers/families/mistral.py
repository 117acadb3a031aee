from streamcheck_parsers.family import Family
from streamcheck_parsers.formats import CallFormat, Json, JsonWithName, ReasoningFormat

_NAMES = ("mistral",)
_SECTION = "[TOOL_CALLS]{calls}"

MISTRAL = Family(
    name="mistral",
    title="Mistral, Magistral and Devstral",
    model_names=("mistral", "mixtral", "magistral", "devstral", "ministral"),
    reasoning=(
        ReasoningFormat(_NAMES, "[THINK]{text}[/THINK]"),
        ReasoningFormat(_NAMES, "<think>\n{text}\n</think>\n"),
    ),
    calls=(
        CallFormat(_NAMES, _SECTION, "{name}[ARGS]{arguments}", Json(), scenarios="mistral"),
        CallFormat(_NAMES, _SECTION, "{name}[CALL_ID]{word:a1b2c3d4e}[ARGS]{arguments}", Json()),
        CallFormat(_NAMES, _SECTION, "{name}{arguments}", Json()),
        CallFormat(
            _NAMES,
            _SECTION,
            "{arguments}",
            JsonWithName(),
            between=", ",
            shares_section=True,
            listed=True,
            scenarios="mistral_list",
        ),
    ),
    tokens=("[THINK]", "[/THINK]", "[TOOL_CALLS]", "[CALL_ID]", "[ARGS]"),
    special=True,
    prompt="<s>[INST]{text}[/INST]",
    turn_start="[/INST]",
    turn_ends=("</s>",),
    other_tokens=("[TOOL_RESULTS]", "[/TOOL_RESULTS]"),
)
