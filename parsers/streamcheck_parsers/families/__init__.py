"""The built-in families, with one file for each model maker. `family.py` explains the fields."""

from functools import cache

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
from streamcheck_parsers.family_table import FamilyTable


@cache
def builtin_families() -> FamilyTable:
    members = (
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
        mistral.MISTRAL_LIST,
        mistral.MISTRAL,
        llama.LLAMA3,
        llama.LLAMA4,
    )
    return FamilyTable(members, fallback=qwen.QWEN3)
