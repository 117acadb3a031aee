"""The step model of each engine."""

from streamcheck.steps.sglang import SglangSteps
from streamcheck.steps.step_model import StepModel
from streamcheck.steps.vllm import VllmSteps

VLLM = VllmSteps()
SGLANG = SglangSteps()
PLAIN = StepModel()

STEP_MODELS = {"vllm": VLLM, "sglang": SGLANG, "hf": PLAIN, "llama.cpp": PLAIN, "ollama": PLAIN}
"""`transformers serve` feeds its parser one token at a time. The steps of llama.cpp and Ollama are
only ever read from their streams, and neither holds text back whatever it is, as vLLM does."""
