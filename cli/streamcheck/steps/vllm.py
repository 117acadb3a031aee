"""vLLM's step model: the IDs of a step are passed on at once, but its text can come later.

With a stop string, the last few characters are held back until the reply finishes, whatever they
are. `hold_back_for` says how many.
"""

from streamcheck.model.request import Request
from streamcheck.steps.step_model import StepModel
from streamcheck_parsers.boundary import MISTRAL_DETOKENIZER, Detokenizer
from streamcheck_parsers.parser_config import ParserConfig


class VllmSteps(StepModel):
    name = "vllm"
    serve_command = "vllm serve"
    holds_text_back = True

    def server_detokenizer(self, request: Request, config: ParserConfig, sent: str) -> Detokenizer:
        usual = super().server_detokenizer(request, config, sent)
        return detokenizer_that_gave(sent, skips_special_tokens=usual.skips_special_tokens)


def detokenizer_that_gave(text: str, *, skips_special_tokens: bool) -> Detokenizer:
    """Recognise `MistralTokenizer`, whose markers are in the text although they are special."""
    if skips_special_tokens and any(marker in text for marker in MISTRAL_DETOKENIZER.kept_markers):
        return MISTRAL_DETOKENIZER
    return Detokenizer(skips_special_tokens)
