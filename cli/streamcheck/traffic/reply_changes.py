"""Says how two assembled replies differ. How their text was divided into chunks plays no part."""

import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

from streamcheck.model.finding import CHANNELS, Channel
from streamcheck.model.message import Message, message
from streamcheck.model.output import Output
from streamcheck.model.wording import common_prefix_length
from streamcheck.traffic.sent_back import changed_argument, paired_calls
from streamcheck.traffic.turns import streamed_digest

_CONTEXT = 20
_SHORTEST_TELLING_PREFIX = 8


class Difference(NamedTuple):
    rule: str
    """The rule that reports such a thing when a parser does it."""
    description: Message
    is_structural: bool = False
    """A model that chose other words would not cause it."""


def reply_differences(old: Output, new: Output, markers: Collection[str]) -> list[Difference]:
    """`markers` are those of the reply's family. Whitespace at the ends of a text is ignored."""
    in_text = list(_text_differences(old, new, markers))
    has_same_text = not in_text and bool(old.reasoning.strip() or old.content.strip())
    found = [*in_text, *_call_differences(old, new, has_same_text=has_same_text)]
    if old.finish_reason != new.finish_reason:
        before, after = old.finish_reason or "missing", new.finish_reason or "missing"
        text = message("the finish reason was $old, and is now $new", old=before, new=after)
        found.append(Difference("finish-reason", text, is_structural=not found))
    return found


def _text_differences(old: Output, new: Output, markers: Collection[str]) -> Iterator[Difference]:
    texts = {c: (old.channels[c].text.strip(), new.channels[c].text.strip()) for c in CHANNELS}
    changed = [channel for channel, (before, after) in texts.items() if before != after]
    longest_first = sorted(markers, key=len, reverse=True)
    markup = re.compile("|".join([*map(re.escape, longest_first), r"\s+"]))

    def words(text: str) -> str:
        return markup.sub("", text)

    has_same_words = words(old.reasoning + old.content) == words(new.reasoning + new.content)
    if changed and has_same_words and words(old.reasoning) != words(new.reasoning):
        yield _moved(old, new, longest_first)
        return
    for channel in changed:
        before, after = texts[channel]
        is_only_markup = has_same_words and "".join(before.split()) != "".join(after.split())
        # The rest of the reply is the same, so the model did not merely skip this part.
        is_all_or_nothing = len(changed) == 1 and not (before and after)
        has_rest = any(map(any, (texts[c] for c in CHANNELS if c != channel)))
        difference = _edit(channel, before, after)
        if is_only_markup:
            yield Difference("marker-leak", difference.description, is_structural=True)
        elif is_all_or_nothing and (has_rest or (old.calls and channel == "reasoning")):
            yield difference._replace(is_structural=True)
        else:
            yield difference


def _moved(old: Output, new: Output, markers: Collection[str]) -> Difference:
    if not new.reasoning.strip():
        added = [each for each in markers if each in new.content and each not in old.content]
        tags = " and ".join(sorted(added, key=new.content.index)[:2])
        text = "the reasoning was moved into the content" + ", with $tags" * bool(tags)
        return Difference("not-separated", message(text, tags=tags), is_structural=True)
    if not old.reasoning.strip():
        text = "the reasoning was taken out of the content, into a field of its own"
        return Difference("not-separated", Message(text), is_structural=True)
    source, target = CHANNELS if len(new.reasoning) < len(old.reasoning) else CHANNELS[::-1]
    text = f"some of the {source} was moved into the {target}"
    return Difference("misrouted-text", Message(text), is_structural=True)


def _edit(channel: Channel, before: str, after: str) -> Difference:
    """Describe the one range that covers all that differs."""
    start = common_prefix_length(before, after)
    end = common_prefix_length(before[start:][::-1], after[start:][::-1])
    removed, added = before[start : len(before) - end], after[start : len(after) - end]
    context = before[max(start - _CONTEXT, 0) : start]
    where = ' after "$context"' if context else " at its start"
    if not (before and after):
        text = f'the {channel} is now missing: "$removed"'
        text = text if before else f'there was no {channel}, and now there is: "$added"'
    elif removed and added:
        text = f'the {channel} has "$added" in place of "$removed"{where}'
    else:
        text = f'the {channel} lost "$removed"' if removed else f'the {channel} gained "$added"'
        text += where
    # Two samples may well differ in length, but one does not stop in the middle of a word.
    longer = before if removed else after
    is_truncated = not ((removed and added) or end) and start >= _SHORTEST_TELLING_PREFIX
    ends_in_word = (
        is_truncated and longer[start - 1 : start + 1].isalpha() and longer[start].isascii()
    )
    description = message(text, removed=removed, added=added, context=context)
    rule = "lost-text" if len(removed) > len(added) else "extra-text"
    return Difference(rule, description, is_structural=ends_in_word)


def _call_differences(old: Output, new: Output, *, has_same_text: bool) -> Iterator[Difference]:
    for before, after in paired_calls(streamed_digest(old).calls, streamed_digest(new).calls):
        if before and after and before.name != after.name:
            text = message("the call to $old is now one to $new", old=before.name, new=after.name)
            yield Difference("wrong-arguments", text)
        elif before and after:
            if change := changed_argument(before, after):
                text = message("in the call to $name, $change", name=before.name, change=change)
                olds, news = before.arguments or {}, after.arguments or {}
                is_retyped = olds.keys() == news.keys() and all(
                    olds[key].excerpt.strip('"') == news[key].excerpt.strip('"') for key in olds
                )
                yield Difference("wrong-arguments", text, has_same_text and is_retyped)
        elif call := before or after:
            own, other = (old, new) if before else (new, old)
            is_text = f'"{call.name}"' in other.content and call.name not in own.content
            if before:
                template = "the call to $name " + ("now comes as text" if is_text else "is missing")
            else:
                template = "there is now a call to $name" + ", which was text" * is_text
            is_structural = is_text or (has_same_text and not other.calls)
            yield Difference("lost-call", message(template, name=call.name), is_structural)
