"""A family is data: the markers and formats in which one kind of model writes its replies.

The reference parser, family detection, the rules and the scenarios all work from this definition.
It is read from a family file, or learned from a chat template: see docs/learning.md. `tags.py`
has the syntax of the templates.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

from streamcheck_parsers.formats import CallFormat, ReasoningFormat
from streamcheck_parsers.tags import fill_template, is_only_words, markers_in


class AnswerLayout(NamedTuple):
    """Templates for what follows the reasoning. They are used only to write a reply."""

    text_only: str = "{text}"
    calls_only: str = "{calls}"
    text_and_calls: str | Literal[False] = "{text}{calls}"
    """False if the model never writes both."""


@dataclass(frozen=True, eq=False)
class Family:
    r"""The markup of one kind of model. The examples are Qwen3's unless they say otherwise.

    A prompt is `prompt_template` and one of the two thinking suffixes. The model then writes its
    reasoning in one of the `reasoning` formats, its answer with tool calls in one of the `calls`
    formats, and one of the `stop_tokens`:

        <|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n     prompt_template
        <think>\nHm.\n</think>\n\n                                  reasoning[0]
        Ok.\n<tool_call>\n{"name": …}\n</tool_call>                 answer_layout, with calls[0]
        <|im_end|>                                                  stop_tokens[-1]
    """

    name: str
    """The spec that selects the whole family, such as `qwen3`."""
    title: str
    """The models' names as users see them, such as "Qwen3, Qwen3-Coder and later"."""
    model_names: tuple[str, ...]
    """A model whose name contains one of these, such as `qwq`, is probably of this family.

    Write them in lower case, with only letters and digits.
    """
    reasoning: tuple[ReasoningFormat, ...]
    """The ways to write reasoning, with the usual one first. Empty if there are none."""
    calls: tuple[CallFormat, ...]
    """The ways to write tool calls, with the usual one first. Qwen3 has two, and some have none."""
    marker_tokens: tuple[str, ...]
    """The added tokens that the markup of a reply is made of, such as `<think>`.

    Markup that takes several ordinary tokens, such as `</function>`, is not listed.
    """
    prompt_template: str
    """The prompt for one user message, `{text}`, up to the start of the assistant's turn."""
    turn_start: str
    """A marker, such as `<|im_start|>`, whose last occurrence in a prompt follows all user text."""
    stop_tokens: tuple[str, ...]
    """The tokens that end the model's turn. The first ends an answer, and the last ends a call.

    Qwen3 has only `<|im_end|>`. Llama 3 has `<|eot_id|>` and `<|eom_id|>`.
    """
    other_special_tokens: tuple[str, ...] = ()
    """Special tokens that no other field has and no reply should show, such as `<|endoftext|>`."""
    special_markers: tuple[str, ...] = ()
    """Those `marker_tokens` that are special, so that `skip_special_tokens` removes them.

    Mistral's `[TOOL_CALLS]` is special, and Qwen3's `<tool_call>` is not.
    """
    ambiguous_markers: tuple[str, ...] = ()
    """Markup that any model may write as ordinary text, such as Hunyuan's `<answer>`.

    It is no clue to the family, and is looked for only in the replies of this family.
    """
    needs_model_name: bool = False
    """It is detected only if the model's name, or the parser that the user named, points to it.

    MiMo's calls are Qwen3-Coder's without the newlines, which a Qwen model or a paste may lack too.
    """
    thinking_on_suffix: str | None = ""
    r"""What the chat template adds to the prompt with thinking on. None if the model cannot think.

    It is `<think>\n` for DeepSeek R1, and empty for Qwen3, which writes that marker itself.
    """
    thinking_off_suffix: str | None = ""
    r"""What it adds with thinking off: `<think>\n\n</think>\n\n`. None if thinking is always on."""
    thinking_on_kwargs: Mapping[str, object] = field(default_factory=dict)
    """The `chat_template_kwargs` that turn thinking on, such as `{"enable_thinking": True}`."""
    thinking_off_kwargs: Mapping[str, object] = field(default_factory=dict)
    frames: tuple[str, ...] = ()
    """Templates for the markup around the content, such as Kimi K3's `<|open|>response<|sep|>`.

    The first must be the one that starts the answer. Most families have none.
    """
    answer_layout: AnswerLayout = AnswerLayout()  # noqa: RUF009 - A tuple is immutable.
    """How the chat template joins text and calls. Qwen3's puts a newline between them."""
    stripped_markup_patterns: tuple[str, ...] = ()
    """Regular expressions for what remains of the markup when special tokens are skipped.

    gpt-oss's `<|start|>assistant<|channel|>final` leaves `assistantfinal`, which `marker-leak`
    then finds.
    """

    @property
    def markers_are_special(self) -> bool:
        return bool(self.special_markers)

    def is_special_token(self, token: str) -> bool:
        return token in self.special_markers or token in self.chat_template_tokens

    @cached_property
    def markers(self) -> tuple[str, ...]:
        """Every marker of the formats and the frames, whether it is one token or several."""
        formats: list[ReasoningFormat | CallFormat] = [*self.reasoning, *self.calls]
        markers = [marker for each in formats for marker in each.markers]
        return tuple(dict.fromkeys([*markers, *self.frame_markers]))

    @property
    def all_markup(self) -> tuple[str, ...]:
        return *self.markers, *self.marker_tokens, *self.chat_template_tokens

    @cached_property
    def telling_marker_tokens(self) -> tuple[str, ...]:
        """The marker tokens that are a clue to the family."""
        return tuple(t for t in self.marker_tokens if t not in self.ambiguous_markers)

    @cached_property
    def frame_markers(self) -> tuple[str, ...]:
        """Each frame in full, and then the single markers that the frames are made of."""
        in_full = (fill_template(frame).strip() for frame in self.frames)
        return *(each for each in in_full if not is_only_words(each)), *markers_in(self.frames)

    @cached_property
    def chat_template_tokens(self) -> tuple[str, ...]:
        """The special tokens that delimit turns, such as `<|im_start|>`. No reply should show one.

        They include the stop tokens, except for any that is also one of the `marker_tokens`.
        """
        tokens = (
            *markers_in([self.prompt_template]),
            self.turn_start,
            *self.stop_tokens,
            *self.other_special_tokens,
        )
        return tuple(t for t in dict.fromkeys(tokens) if t and t not in self.marker_tokens)

    def has_marker_token_in(self, text: str) -> bool:
        """Markup that contains no marker token, such as `</function>`, may be ordinary text."""
        return any(token in text for token in self.marker_tokens)

    def last_turn(self, prompt: str) -> str:
        """Return the end of the prompt that belongs to the assistant's turn."""
        _, found, turn = prompt.rpartition(self.turn_start or "\0")
        # Without turns, only the last line counts: the user may have typed a marker further up.
        return turn if found else prompt.rstrip().rpartition("\n")[2]

    def closes_reasoning(self, prompt: str) -> bool:
        """Return whether the prompt turns thinking off, by ending where the answer starts."""
        endings = [each.end_marker for each in self.reasoning]
        endings += [fill_template(frame).strip() for frame in self.frames[:1]]
        return self.last_turn(prompt).rstrip().endswith(tuple(endings))

    def opens_reasoning(self, prompt: str) -> bool:
        """Return whether the prompt leaves reasoning open, so that the reply starts inside it."""
        turn = self.last_turn(prompt)
        return any(
            turn.rfind(each.start_marker) > turn.rfind(each.end_marker) for each in self.reasoning
        )
