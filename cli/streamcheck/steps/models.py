"""The step model of each engine."""

from streamcheck.steps.sglang import SglangSteps
from streamcheck.steps.step_model import StepModel
from streamcheck.steps.vllm import VllmSteps


class OllamaSteps(StepModel):
    name = "ollama"
    delays_steps = True


VLLM = VllmSteps()
SGLANG = SglangSteps()
PLAIN = StepModel()

STEP_MODELS = {
    "vllm": VLLM,
    "sglang": SGLANG,
    "hf": PLAIN,
    "llama.cpp": PLAIN,
    "ollama": OllamaSteps(),
}
"""`transformers serve` feeds its parser one token at a time. llama.cpp parses all the text again at
each token, so a step that it delays for a stop string gives its parser nothing new."""
