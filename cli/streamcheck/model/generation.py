"""What the model generated for one choice: the first of a reply's three layers."""

from enum import Enum, auto
from functools import cached_property

from msgspec import Struct
from msgspec.structs import replace

from streamcheck.model.decoded_tokens import DecodedTokens
from streamcheck.model.tokens import Prompt, TokenTable
from streamcheck_parsers.boundary import Token


class TokenOrigin(Enum):
    """How the generated tokens are known."""

    CHUNK_IDS = auto()
    """Each chunk or step came with its token IDs, as vLLM sends them."""
    FINAL_IDS = auto()
    """All the IDs came at the end of the stream, as SGLang sends them."""
    LOGPROBS = auto()
    """The logprobs gave the tokens' text. Some tokens may be missing."""
    DELTAS = auto()
    """The deltas were written back into markup and tokenized. That is a guess, fit for replay."""
    LOGGED_TEXT = auto()
    """The generated text was in the server's log, and was tokenized."""
    RAW_TEXT = auto()
    """Plain model output, or a scenario, was tokenized."""

    @property
    def has_recorded_ids(self) -> bool:
        """Whether the IDs are the engine's own. Otherwise streamcheck assigned them."""
        return self in (TokenOrigin.CHUNK_IDS, TokenOrigin.FINAL_IDS)


class Generation(Struct, frozen=True, dict=True):
    """The tokens of one choice. It has no chunks or steps: a `Schedule` supplies those."""

    token_ids: tuple[int, ...]
    table: TokenTable
    prompt: Prompt
    origin: TokenOrigin
    finish_reason: str | None
    """None if the stream broke off before the finish."""
    stop_reason: str | int | None = None
    """The stop string or the stop token's ID, if the server named it."""
    last_token_can_stop: bool = False
    """The last token is an end-of-turn token, or one of the request's `stop_token_ids`."""
    missing_tokens: int | None = 0
    """How many generated tokens are not here, as happens with logprobs. None if that is unknown."""
    unknown_markers: tuple[str, ...] = ()
    """In plain text, what looks like markers of no known family. They may be several tokens."""

    @cached_property
    def decoded(self) -> DecodedTokens:
        return DecodedTokens(self.token_ids, self.table)

    @cached_property
    def stop_token(self) -> Token | None:
        """The last token, if it is what ended the reply. Its text never reaches the parser."""
        ended_otherwise = self.finish_reason in (None, "length", "abort", "error")
        if ended_otherwise or isinstance(self.stop_reason, str) or not self.token_ids:
            return None
        last = self.table[self.token_ids[-1]]
        return last if self.last_token_can_stop or last.id == self.stop_reason else None

    @property
    def length_before_stop_token(self) -> int:
        """How many tokens there are, without the stop token."""
        return len(self.token_ids) - bool(self.stop_token)

    @cached_property
    def text(self) -> str:
        """The text of every token, special or not. Spans and findings count offsets in it."""
        texts = self.decoded.texts[: self.length_before_stop_token]
        stop_text = self.stop_token.text if self.stop_token else ""
        return "".join(texts) + self.decoded.unfinished + stop_text

    def truncated(
        self, token_count: int, finish_reason: str, stop_string: str | None = None
    ) -> "Generation":
        """Return the first tokens, as if the token limit or a stop string had ended them."""
        return replace(
            self,
            token_ids=self.token_ids[:token_count],
            finish_reason=finish_reason,
            stop_reason=stop_string,
            last_token_can_stop=False,
        )
