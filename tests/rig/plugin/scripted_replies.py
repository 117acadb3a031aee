"""Finds the scripted reply to a prompt, for both the vLLM worker and the SGLang scheduler."""

import json
from pathlib import Path

# Slower than the API server, which would otherwise merge the steps that queue up before it.
STEP_SECONDS = 0.02


def replies_to(prompt, model_folder):
    """Return lists of token IDs. The question asked last wins, and the empty one is the default."""
    script = json.loads(Path(model_folder, "replies.json").read_text())
    return script[max(script, key=lambda question: prompt.rfind(question) if question else -0.5)]
