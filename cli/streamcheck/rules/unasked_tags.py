"""Finds markup of no known family that the request did not ask for.

With no template to go by, two things give such markup away: a tag that frames the reply, and a
marker that is shaped like a special token. Answers have tags too, so HTML, XML documents, Markdown
code and whatever the prompt mentions are left alone.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from streamcheck.detect.unknown_markup import delimits_reasoning_or_call
from streamcheck.model.request import Request
from streamcheck_parsers.reference.markdown_code import matches_outside_code

_OPENER = re.compile(
    r"\s*(?P<tag><(?P<name>[A-Za-z][\w:.-]{0,40})>|\[(?P<caps>[A-Z][A-Z_]{2,40})\])"
)
_CLOSER = re.compile(r"</(?P<name>[A-Za-z][\w:.-]{0,40})>|\[/(?P<caps>[A-Z][A-Z_]{2,40})\]")
_ANY_TAG = re.compile(r"</?[A-Za-z][\w:.-]*(?:\s[^<>]{0,200})?/?>")
_ROLE_WORDS = re.compile(r"answer|response|final|scratch|analysis|reflect|monologue", re.IGNORECASE)
_ASKS_FOR_MARKUP = re.compile(
    r"\b(?:x?html\d?|xml|svg|jsx|tsx|ssml|bbcode|vue|react|markup|tags?)\b|标签", re.IGNORECASE
)
_HTML_ELEMENTS = frozenset(
    re.findall(
        r"\w+",
        """a abbr address article aside audio b bdi bdo big blockquote body button canvas caption
        center cite code data dd del details dfn dialog div dl dt em fieldset figcaption figure font
        footer form h1 h2 h3 h4 h5 h6 head header html i iframe ins kbd label legend li main mark
        marquee math menu nav noscript object ol option output p picture pre q quote ruby s samp
        script section select small span speak strike strong style sub summary sup svg table tbody
        td template textarea tfoot th thead time title tr tt u ul url var video""",
    )
)


class Frame(NamedTuple):
    at: int
    tag: str
    name: str


def unasked_frame(text: str, request: Request, *, is_incomplete: bool) -> Frame | None:
    """Return the tag that frames the content, or a part of it, unless it may be wanted."""
    for frame in _frames(text, is_incomplete):
        if frame.name.lower() in _HTML_ELEMENTS or is_mentioned(frame.tag, request):
            continue
        if delimits_reasoning_or_call(frame.name):
            return frame
        # Any other tag could be wanted in ways that only the request can rule out.
        is_document = len(_ANY_TAG.findall(text)) > 2 and not _ROLE_WORDS.search(frame.name)
        if request.known and not is_document and not _ASKS_FOR_MARKUP.search(request.instructions):
            return frame
    return None


def is_mentioned(marker: str, request: Request) -> bool:
    """Say whether the request has the marker, its other half, or its name as that of a tag."""
    name = re.escape(marker.strip("<>[]|｜/◁▷ "))
    in_brackets = rf"[<\[◁][|｜/ ]*{name}[\s|｜>\]▷]"
    in_words = rf"\b{name}\W+(?:\w+\W+){{0,2}}(?:tag|block|element)|\btag\w*\W+(?:\w+\W+)?{name}\b"
    instructions = request.instructions
    return marker in instructions or bool(
        re.search(f"{in_brackets}|{in_words}", instructions, re.I)
    )


def _frames(text: str, is_incomplete: bool) -> Iterator[Frame]:
    if opener := _OPENER.match(text):
        name, tag = opener["name"] or opener["caps"], opener["tag"]
        has_role = opener["name"] and delimits_reasoning_or_call(name)
        if _closer_of(tag) in text or has_role or (is_incomplete and _ROLE_WORDS.search(name)):
            yield Frame(opener.start("tag"), tag, name)
    end = len(text.rstrip())
    for closer in matches_outside_code(_CLOSER, text) if "/" in text else ():
        name = closer["name"] or closer["caps"]
        ends_reply = closer.end() == end
        if delimits_reasoning_or_call(name) or (ends_reply and _ROLE_WORDS.search(name)):
            tag = closer[0].replace("/", "", 1)
            at = text.find(tag, 0, closer.start())
            is_unopened = tag[:-1] not in text and text[closer.start() - 1 : closer.start()] != " "
            # A closer with no opener ends reasoning that the prompt opened.
            if is_unopened and len(_ANY_TAG.findall(text)) <= 1:
                yield Frame(closer.start(), closer[0], name)
            elif at >= 0 and ends_reply and not _ANY_TAG.search(text, 0, at):
                yield Frame(at, tag, name)
            return


def _closer_of(tag: str) -> str:
    return f"{tag[0]}/{tag[1:]}"
