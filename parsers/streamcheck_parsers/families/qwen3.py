from streamcheck_parsers.family import CallFormat, Family, ReasoningFormat

QWEN3 = Family(
    name="qwen3",
    title="Qwen3 with Hermes calls",
    model_names=("qwen", "qwq", "hermes"),
    reasoning=ReasoningFormat("qwen3", open="<think>", close="</think>"),
    calls=CallFormat("hermes", open="<tool_call>", close="</tool_call>"),
    turn_start="<|im_start|>",
    turn_end="<|im_end|>",
    special_tokens=("<|im_start|>", "<|im_end|>", "<|endoftext|>"),
    other_names=("qwen", "qwen25"),
)
