"""SGLang's step model, which never holds characters back for a stop string.

While the text ends in what could be the start of a stop string, its scheduler sends no step at
all. Those tokens then come with the next step. So on SGLang a stop string makes tokens share a
step, and never makes text lag its IDs.
"""

import unicodedata
from collections.abc import Sequence

from streamcheck.model.decoded_tokens import FilteredText
from streamcheck.model.generation import Generation
from streamcheck.model.request import Request
from streamcheck.steps.step_model import StepModel
from streamcheck_parsers.boundary import HARMONY_CALL, Detokenizer
from streamcheck_parsers.parser_config import ParserConfig


class SglangSteps(StepModel):
    name = "sglang"
    serve_command = "sglang serve"
    delays_steps = True

    def server_detokenizer(self, request: Request, config: ParserConfig, sent: str) -> Detokenizer:
        usual = super().server_detokenizer(request, config, sent)
        return usual._replace(kept_stop_tokens=(HARMONY_CALL,) if config.calls else ())

    def text_ends(
        self, generation: Generation, detokenized: FilteredText, token_ends: Sequence[int]
    ) -> list[int]:
        """A step that ends inside a character gives only the whole words before that character."""
        ends = super().text_ends(generation, detokenized, token_ends)
        done_tokens = done_length = 0  # At the last step that ended between two characters.
        for step, count in enumerate(token_ends[:-1]):
            if generation.decoded.splits_character(count):
                waiting = generation.table.decode(generation.token_ids[done_tokens:count])
                ready = _whole_words(waiting)
                if detokenized.text.startswith(ready, done_length):  # It has no skipped token.
                    ends[step] = done_length + len(ready)
            else:
                done_tokens, done_length = count, ends[step]
        return ends


def _whole_words(text: str) -> str:
    """The text ends in U+FFFD. A Chinese character before that counts as a whole word."""
    if len(text) > 1 and unicodedata.name(text[-2], "").startswith(("CJK UNIFIED", "CJK COMPAT")):
        return text[:-1]
    return text[: text.rfind(" ") + 1]
