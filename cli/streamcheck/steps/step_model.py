"""What differs between engines in how they make steps of the generated tokens."""

from collections.abc import Collection, Sequence

from streamcheck.model.decoded_tokens import FilteredText
from streamcheck.model.generation import Generation
from streamcheck.model.request import Request
from streamcheck_parsers.boundary import Detokenizer
from streamcheck_parsers.parser_config import ParserConfig


class StepModel:
    """The simplest engine, in which a step's text is the text of its tokens.

    An engine that does more has a subclass. Every engine makes a character that spans several
    tokens wait for the last of them.
    """

    name = "plain"
    """The engine's name in a parser spec, and in a sweep's JSON."""
    serve_command: str | None = None
    """The command that takes `--stream-interval`. None if the engine has no such setting."""
    holds_text_back = False
    """A stop string makes the text of each step lag its IDs."""
    delays_steps = False
    """No step ends while the text could be the start of a stop string, so tokens share a step."""

    def server_detokenizer(self, request: Request, config: ParserConfig, sent: str) -> Detokenizer:
        """Say how a server with these parsers detokenized. `sent` is all the text that it sent.

        `skip_special_tokens` is on by default, but a server turns it off for a parser that needs
        to see its markers.
        """
        for_calls = config.calls and request.allows_calls
        for_reasoning = config.reasoning and config.family and config.family.markers_are_special
        is_off = request.is_set("skip_special_tokens", False) or for_calls or for_reasoning
        return Detokenizer(skips_special_tokens=not is_off)

    def delayed_ends(self, generation: Generation, request: Request) -> Collection[int]:
        """Return the token counts at which the engine would not end a step, but wait for more.

        It compares stop strings with all the text, special tokens included.
        """
        stops, text = request.stop_strings if self.delays_steps else (), generation.text
        prefixes = tuple(stop[:length] for stop in stops for length in range(1, len(stop) + 1))
        ends = enumerate(generation.decoded.ends if stops else (), 1)
        return {
            count
            for count, end in ends
            if text.endswith(prefixes, 0, end) and not generation.decoded.splits_character(count)
        }

    def text_ends(
        self, generation: Generation, detokenized: FilteredText, token_ends: Sequence[int]
    ) -> list[int]:
        """Return how much of the text is ready at the end of each step, before any hold-back."""
        # The extra entry is for the stop token, which adds nothing.
        length_after = [0, *detokenized.ends, len(detokenized.text)]
        return list(map(length_after.__getitem__, token_ends))
