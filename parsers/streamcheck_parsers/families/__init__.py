"""The families that the reference parser knows, one maker a file.

Where a reply fits several alike, the first is taken.
"""

from streamcheck_parsers.families import (
    deepseek,
    gemma,
    glm,
    gpt_oss,
    kimi,
    llama,
    minimax,
    mistral,
    qwen,
)

FAMILIES = (
    qwen.QWEN3,
    deepseek.R1,
    deepseek.V3,
    deepseek.V31,
    deepseek.V32,
    deepseek.V4,
    deepseek.V41,
    glm.GLM45,
    glm.GLM47,
    kimi.K2,
    kimi.K3,
    minimax.M2,
    gemma.GEMMA4,
    gpt_oss.GPT_OSS,
    mistral.OLDER,
    mistral.MISTRAL,
    llama.LLAMA3,
    llama.LLAMA4,
)
MARKERS = tuple(
    dict.fromkeys(t for family in FAMILIES for t in family.tokens if t not in family.turn_ends)
)
"""The added tokens that can stand inside a reply."""
