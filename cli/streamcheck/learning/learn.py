"""Puts a family together from what the probes show, and has it proved."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from streamcheck.errors import StreamcheckError
from streamcheck.families.definition import to_definition
from streamcheck.families.validation import DefinitionError, checked_family
from streamcheck.learning import thinking, turns
from streamcheck.learning.arguments import find_syntax, with_call_shape
from streamcheck.learning.calls import Calls, find_call_format
from streamcheck.learning.markup import Markup, without_end, without_start
from streamcheck.learning.probes import ANSWER, CONTENT, NAME, ONE_CALL, REASONING, Prober, Reply
from streamcheck.learning.proof import ESSENTIAL, REPLIES, Proof, Status, prove
from streamcheck.learning.sandbox import ASSUMED_EOS_TOKEN, sandboxed
from streamcheck.learning.template import ChatTemplate, Conversation, NotLearned, Render, Rendered
from streamcheck_parsers.family import AnswerLayout, Family
from streamcheck_parsers.formats import ReasoningFormat
from streamcheck_parsers.tags import as_template, fill_template, markers_in

_LONGEST_PROMPT_MARKUP = 300
_WORDS_FOR_ENDS = re.compile(r"[\W_]|begin|start|end|open|close|prefix|suffix", re.IGNORECASE)


class Learned(NamedTuple):
    family: Family
    reasoning_key: str | None
    """The key of a message from which the template reads its reasoning."""
    proofs: Sequence[Proof]
    notes: Sequence[str]
    """What had to be assumed, and what could not be learned."""

    @property
    def failures(self) -> list[Proof]:
        return [proof for proof in self.proofs if proof.status is Status.DIFFERS]

    @property
    def essential_failure(self) -> Proof | None:
        return next((proof for proof in self.failures if proof.name in ESSENTIAL), None)


def learn(template: ChatTemplate, name: str, render: Render | None = None) -> Learned:
    """Learn the family, and prove it. Without `render`, the template is rendered in a sandbox.

    StreamcheckError is raised only if not even a plain answer can be rendered. Any other part that
    cannot be learned is left out of the family, and fails its proof.
    """
    if render:
        return _learn(template, name, _cached(render))
    with sandboxed(template) as in_sandbox:
        return _learn(template, name, _cached(in_sandbox))


def _learn(template: ChatTemplate, name: str, render: Render) -> Learned:
    """Most templates keep the reasoning only in the last reply, so that is what is tried first."""
    prober = turns.first_prober(render)
    learned = _Learner(template, name, prober).learn()
    if learned.essential_failure:
        with suppress(StreamcheckError):
            from_history = _Learner(template, name, replace(prober, is_history=True)).learn()
            # The history must not pass merely by leaving out the part that was misread.
            writes_as_much = _written_whole(from_history) >= _written_whole(learned)
            if writes_as_much and not from_history.failures:
                return from_history
    return learned


def _written_whole(learned: Learned) -> set[str]:
    return {p.name for p in learned.proofs if p.name in ESSENTIAL and p.reply == REPLIES[p.name]}


def _cached(render: Render) -> Render:
    """Several steps look at the same conversation."""
    known: dict[str, Rendered] = {}

    def render_once(conversation: Conversation) -> Rendered:
        if (key := json.dumps(conversation)) not in known:
            known[key] = render(conversation)
        return known[key]

    return render_once


@dataclass
class _Learner:
    template: ChatTemplate
    name: str
    prober: Prober
    notes: list[str] = field(default_factory=list)

    def learn(self) -> Learned:
        self.markup = markup = Markup(self.template.added_tokens or ())
        prober = self.prober
        with_calls = with_call_shape(prober)
        on, self.switch = thinking.find_switch_and_key(with_calls or prober, self.template.text)
        self.on = turns.with_trailer(on, markup)
        self.off = turns.with_trailer(replace(on, kwargs=self.switch.off), markup)
        self.prompts = [turns.generation_prompt(each) for each in (self.on, self.off)]
        self._find_reasoning()
        self._find_stop_tokens(has_calls=bool(with_calls))
        self._find_frames()
        calls = self._find_calls() if with_calls else None
        try:
            family = self._family(calls)
        except DefinitionError as error:
            raise StreamcheckError(f"its format cannot be written as a family: {error}") from error
        proofs = prove(family, self.on, self.off, self._prompt_and_reply)
        return Learned(family, self.on.reasoning_key, proofs, self.notes)

    def _find_reasoning(self) -> None:
        try:
            self.thinking = thinking.find_markers(self.on, self.prompts, self.markup, self.template)
        except NotLearned as reason:
            self.notes.append(f"The reasoning was not learned: {reason}.")
            self.thinking = thinking.Thinking(
                self.markup.common_start(*self.prompts, self.on.turn(ANSWER))
            )
        if self.thinking.evidence:
            self.notes.append(
                "The template writes no reasoning, so its markers are not proved. They come from "
                f"{self.thinking.evidence}."
            )

    def _find_stop_tokens(self, *, has_calls: bool) -> None:
        eos_token = self.template.eos_token or ASSUMED_EOS_TOKEN
        self.turn_end = turns.find_turn_end(self.on, self.markup, eos_token)
        self.stop_tokens = list(self.turn_end.stop_tokens or [eos_token])
        if not self.turn_end.stop_tokens:
            self.notes.append(f"The template writes no end token, so {eos_token} is assumed.")
        elif eos_token in self.stop_tokens and eos_token not in (
            self.template.eos_token or self.template.text
        ):
            self.notes.append(
                f"The template ends a turn with the tokenizer's eos_token: {eos_token} is assumed."
            )
        if has_calls and (token := self._stop_token_after_calls()):
            self.stop_tokens.append(token)

    def _stop_token_after_calls(self) -> str | None:
        turn = self.on.turn(ONE_CALL).removeprefix(self.thinking.header)
        *earlier, last = self.markup.words(turn) or [""]
        if last in self.stop_tokens:
            return None
        if not self.turn_end.is_in_last_turn:
            token = turns.token_before_result(self.on, self.markup)
            return None if token in self.stop_tokens else token
        if not self.markup.is_marker(last):
            return None
        # A template may write no stop token after calls. The last marker then closes an opener.
        closes_one = _WORDS_FOR_ENDS.sub("", last) in (_WORDS_FOR_ENDS.sub("", c) for c in earlier)
        is_repeated = self.on.turn(Reply(calls=[*ONE_CALL.calls] * 2)).count(last) > 1
        return None if closes_one or is_repeated else last

    def _prompt_and_reply(self, prober: Prober, reply: Reply) -> tuple[str, str]:
        """Split a rendered turn into the prompt's end, and the reply up to its stop token."""
        header, start = self.thinking.header, self.thinking.start
        turn, prompt = prober.turn(reply), turns.generation_prompt(prober)
        text = turn[len(prompt) :] if turn.startswith(prompt) else without_start(turn, prompt)
        opens_reasoning = without_end(prompt, start) is not None
        has_reasoning = bool(reply.reasoning) and reply.reasoning in turn
        if text is None or (opens_reasoning and not has_reasoning):
            text = thinking.after_header(turn, header, self.markup)
            if not (opens_reasoning and has_reasoning and start.strip() not in text):
                prompt = header
            if (rest := without_start(text, self.thinking.end)) is not None:
                # Only a prompt closes reasoning that was never opened.
                prompt, text = header + text.removesuffix(rest), rest
        for token in reversed(self.turn_end.stop_tokens):
            text = text.rstrip().removesuffix(token) if text.rstrip().endswith(token) else text
        if reply.calls and text.rstrip().endswith(self.stop_tokens[-1]):
            text = text.rstrip().removesuffix(self.stop_tokens[-1])
        return prompt, text

    def _answer_text(self, reply: Reply) -> str:
        """Return what follows the reasoning, or follows the header if there is none."""
        prompt, text = self._prompt_and_reply(self.on, reply)
        text = (prompt + text)[len(self.thinking.header) :]
        start, end = self.thinking.start, self.thinking.end
        if reply.reasoning:
            text = text.partition(REASONING)[2]
            return text.removeprefix(end)
        for empty_reasoning in (start + end, end) if end else ():
            if (rest := without_start(text, empty_reasoning)) is not None:
                return rest.removeprefix(end[len(end.rstrip()) :])
        return text

    def _find_frames(self) -> None:
        """Find the markup around the content, and whether a reply is a series of messages."""
        markup, with_reasoning = self.markup, self._answer_text(thinking.WITH_ANSWER)
        answer = with_reasoning if self.thinking.end and CONTENT in with_reasoning else None
        self.content_start = (answer or self._answer_text(ANSWER)).partition(CONTENT)[0]
        after_reasoning = answer or self._answer_text(thinking.WITH_CALL)
        # In a series of messages, the end of the header comes again before each one.
        units = markup.units(self.thinking.header.rstrip())
        endings = ("".join(units[n:]) for n, unit in enumerate(units) if markup.is_marker(unit))
        self.message_start = next((e for e in endings if after_reasoning.startswith(e)), "")
        if not self.content_start.startswith(self.message_start):
            self.content_start = self.message_start + self.content_start
        self.frames = [
            *reversed(self._tags(self.content_start)),
            *self._tags(self.turn_end.content_end),
        ]
        # If nothing closes the reasoning, the marker that starts the content has ended it.
        end, (_, plain) = self.thinking.end, self._prompt_and_reply(self.off, ANSWER)
        before_call = self.on.turn(thinking.WITH_CALL).partition(REASONING)[2]
        if before_call and end.strip() not in before_call and without_start(plain, end):
            self.frames += self._tags(end)

    def _tags(self, text: str) -> list[str]:
        """A frame that is only a word keeps the whitespace after it, which shows where it ends."""
        parts = text.partition(self.message_start or "\0")
        tags = [tag for part in parts for tag in self.markup.tags(part)]
        return [tag.lstrip() if tag.strip().isalnum() else tag.strip() for tag in tags]

    def _find_calls(self) -> Calls | None:
        try:
            arguments = find_syntax(self.on, self.markup)
            return find_call_format(
                self._answer_text, arguments, self.frames, self.markup, self.name
            )
        except NotLearned as reason:
            self.notes.append(f"The calls were not learned: {reason}.")
            return None

    def _layout(self, calls: Calls | None) -> tuple[AnswerLayout, list[str]]:
        """Return the layout, and the frames that it is made of."""
        start, end, message = self.content_start, self.turn_end.content_end, self.message_start
        layout = AnswerLayout(text_only=f"{as_template(start)}{{text}}{as_template(end)}")
        if not calls:
            return layout, self.frames
        lead, tail = calls.calls_only
        tail = tail.rstrip()
        lead = lead if lead.startswith(message) else message + lead
        next_message = lead if message else ""
        before, joint = start, end + next_message
        if calls.with_text and self._is_one_answer(*calls.with_text):
            before, joint = calls.with_text
            before = before if before.startswith(message) else message + before
        elif message and not end.strip():  # Each message ends as the reasoning does.
            joint = self.thinking.end + next_message
        frames = [*self.frames, *(tag for text in (before, joint) for tag in self._tags(text))]
        before, joint, lead, tail = map(as_template, (before, joint, lead, tail))
        with_text = f"{before}{{text}}{joint}{{calls}}{tail}"
        calls_only = f"{lead}{{calls}}{tail}"
        return layout._replace(calls_only=calls_only, text_and_calls=with_text), frames

    def _is_one_answer(self, before_text: str, before_calls: str) -> bool:
        """A template may also write a text beside calls as reasoning, or as a turn of its own."""
        is_reasoning = without_end(before_text, self.thinking.start) is not None
        ends_turn = any(token in before_calls for token in self.stop_tokens)
        return not is_reasoning and (bool(self.message_start) or not ends_turn)

    def _family(self, calls: Calls | None) -> Family:
        start, end, message = self.thinking.start, self.thinking.end, self.message_start
        template = f"{as_template(start)}{{text}}{as_template(end)}"
        reasoning = (
            [ReasoningFormat((self.name,), template, can_repeat=bool(message))] if end else []
        )
        layout, frames = self._layout(calls)
        header = (
            self.thinking.header.rstrip().removesuffix(message) if message else self.thinking.header
        )
        on, off = self._suffixes(header)
        user_start = self.turn_end.user_start
        if len(user_start + header) > _LONGEST_PROMPT_MARKUP:  # It has instructions in it.
            user_start = ""
            header = "".join(self.markup.tags(header)[-2:])[-_LONGEST_PROMPT_MARKUP:]
        family = Family(
            name=self.name,
            title=self.name,
            model_names=(),
            reasoning=tuple(reasoning),
            calls=(calls.format,) if calls else (),
            marker_tokens=(),
            prompt_template=f"{as_template(user_start)}{{text}}{as_template(header)}",
            turn_start="",
            stop_tokens=tuple(self.stop_tokens),
            thinking_on_suffix=on,
            thinking_off_suffix=off,
            thinking_on_kwargs=self.switch.on if end else {},
            thinking_off_kwargs=self.switch.off if end else {},
            frames=tuple(dict.fromkeys(map(as_template, frames))),
            answer_layout=layout,
        )
        family = self._with_tokens(family)
        family = replace(family, turn_start=self._turn_start(family, header + message, user_start))
        # This round trip makes sure that the family's file gives exactly the family that is proved.
        return checked_family(to_definition(family))

    def _suffixes(self, header: str) -> tuple[str | None, str | None]:
        on, off = (
            thinking.after_header(prompt, header, self.markup)[:_LONGEST_PROMPT_MARKUP]
            for prompt in self.prompts
        )
        if not self.thinking.end:
            return None, off
        if on != off:
            return on, off
        if without_end(on, self.thinking.start) is not None:
            return on, None
        return ("" if without_end(on, self.thinking.end) is not None else on), off

    def _turn_start(self, family: Family, header: str, user_start: str) -> str:
        """Prefer the marker that starts every turn, since it is the best clue to the family."""
        markers = self.markup.markers(header) or self.markup.words(header)
        if not self.message_start:  # It must not occur again in what the prompt ends with.
            markers = [each for each in markers if each not in family.marker_tokens] or markers[:1]
        shared = [marker for marker in self.markup.markers(user_start)[:1] if marker in markers]
        return next(iter(shared or markers[-1:]), "")

    def _with_tokens(self, family: Family) -> Family:
        """Say which markers are tokens, and which of those are special."""
        templates = [each.template for each in family.reasoning]
        templates += [*(t for each in family.calls for t in each.templates), *family.frames]
        text = "\n".join(fill_template(each, name=NAME, key=NAME, value=NAME) for each in templates)
        added = self.template.added_tokens
        if added is not None:
            found = [t for t in added if t in text and len(t.strip()) > 1 and not t.isalnum()]
            tokens = [
                t
                for t in found
                if not any(
                    t in other and t != other and text.count(t) == text.count(other)
                    for other in found
                )
            ]
            tokens.sort(key=text.index)
            special = [token for token in tokens if added[token]]
        else:
            # `</function>` is no token if it closes a tag that has a name in it.
            openers = (re.fullmatch(r"<(\w+)[^>]*", marker) for marker in markers_in(templates))
            closers = {f"</{opener[1]}>" for opener in openers if opener}
            tokens = [m for m in self.markup.markers(text) if NAME not in m and m not in closers]
            edges = [m for each in family.reasoning for m in (each.start_marker, each.end_marker)]
            edges += [m for each in family.calls for m in (each.section_start, each.section_end)]
            tokens += [m for m in edges if _is_odd_marker(m) and not self.markup.markers(m)]
            # Markers that also delimit turns are special, and a model treats its markers alike.
            are_special = any(token in family.chat_template_tokens for token in tokens)
            special = [t for t in tokens if (are_special and "|" in t) or t in family.stop_tokens]
            if tokens:
                self.notes.append(
                    "There is no tokenizer, so each marker is taken to be one token that "
                    f"skip_special_tokens {'removes' if special else 'keeps'}."
                )
        return replace(
            family,
            marker_tokens=tuple(dict.fromkeys(tokens)),
            special_markers=tuple(dict.fromkeys(special)),
        )


def _is_odd_marker(text: str) -> bool:
    """Markup such as `=>CALL` has no usual shape, but is too unlike a word to be ordinary text."""
    return bool(re.fullmatch(r"[^\w\s`]+\w{2,}[^\s`]*", text))
