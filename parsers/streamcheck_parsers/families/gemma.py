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
            ("gemma4",),
            "<|tool_call>{calls}<tool_call|>",
            "{maybe:call}:{name}{arguments}",
            Pythonic(brackets="{}", assign=":", comma=",", quote='<|"|>'),
            scenarios="gemma4",
        ),
    ),
    tokens=("<|channel>", "<channel|>", "<|tool_call>", "<tool_call|>", '<|"|>'),
    special=True,
    prompt="<bos><|turn>user\n{text}<turn|>\n<|turn>model\n",
    turn_start="<|turn>",
    turn_ends=("<turn|>", "<|tool_response>"),
    other_tokens=("<eos>", "<tool_response|>", "<|think|>"),
    not_thinking="<|channel>thought\n<channel|>",
    residue=(r"\Athought\n", r"(?<!\S)call:\w+\{(?:\w+:|\})"),
)
