"""Gemma 4. Its arguments look like JSON, with unquoted keys and a marker for the quotes.

A reply with reasoning, content and a call:

    <|channel>thought
    Hm.<channel|>Ok.<|tool_call>call:get_tide{port:<|"|>Brest<|"|>}<tool_call|>
"""

from streamcheck_parsers.family import Family
from streamcheck_parsers.formats import CallFormat, Pythonic, ReasoningFormat

GEMMA4 = Family(
    name="gemma4",
    title="Gemma 4",
    model_names=("gemma4",),
    reasoning=(
        ReasoningFormat(("gemma4",), "<|channel>thought\n{text}<channel|>"),
        ReasoningFormat(("gemma4",), "<|channel>{text}<channel|>"),
    ),
    calls=(
        CallFormat(
            names=("gemma4",),
            section_template="<|tool_call>{calls}<tool_call|>",
            call_template="{optional:call}:{name}{arguments}",
            syntax=Pythonic(brackets="{}", assign=":", comma=",", quote='<|"|>'),
            scenario_set="gemma4",
        ),
    ),
    marker_tokens=("<|channel>", "<channel|>", "<|tool_call>", "<tool_call|>", '<|"|>'),
    markers_are_special=True,
    prompt_template="<bos><|turn>user\n{text}<turn|>\n<|turn>model\n",
    turn_start="<|turn>",
    stop_tokens=("<turn|>", "<|tool_response>"),
    other_special_tokens=("<eos>", "<tool_response|>", "<|think|>"),
    thinking_off_suffix="<|channel>thought\n<channel|>",
    stripped_markup_patterns=(r"\Athought\n", r"(?<!\S)call:\w+\{(?:\w+:|\})"),
)
