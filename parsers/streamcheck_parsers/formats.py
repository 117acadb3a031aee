"""How a model writes its reasoning and its calls. The templates are those of `tags`."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from streamcheck_parsers.tags import Tag, markers_in, write


@dataclass(frozen=True, eq=False)
class ReasoningFormat:
    names: tuple[str, ...]
    """First its name for `vllm serve --reasoning-parser`, then any others."""
    template: str = "<think>{text}</think>"
    repeats: bool = False
    """It is a channel, which may open anywhere and more than once."""

    @cached_property
    def opener(self) -> Tag:
        return Tag(self.template.partition("{text}")[0])

    @cached_property
    def closer(self) -> Tag:
        return Tag(self.template.partition("{text}")[2])

    @property
    def open(self) -> str:
        return write(self.opener.template)

    @property
    def close(self) -> str:
        return self.closer.template

    @property
    def markers(self) -> tuple[str, ...]:
        whole = () if "{name}" in self.template else (self.open, self.close)
        return *whole, *markers_in([self.template])


class Json:
    """The arguments are a JSON object."""


class JsonWithName(NamedTuple):
    """One JSON object holds the name and the arguments."""

    key: str = "arguments"


class Tagged(NamedTuple):
    """Each argument stands between two tags, a string as it is and anything else as JSON."""

    templates: tuple[str, ...]
    """With `{key}` and `{value}`, and maybe `{type}` or `{is_string}`. The first is written."""
    escapes_keys: bool = False


class Pythonic(NamedTuple):
    """Keyword arguments with literal values, as in Python unless told otherwise."""

    brackets: str = "()"
    assign: str = "="
    comma: str = ", "
    quote: str | None = None
    """In the place of Python's quotes. Nothing is escaped then, and no key is quoted."""


Syntax = Json | JsonWithName | Tagged | Pythonic


@dataclass(frozen=True, eq=False)
class CallFormat:
    names: tuple[str, ...]
    """First its name for `vllm serve --tool-call-parser`, then any others."""
    section: str
    """What stands around `{calls}`."""
    call: str
    """What stands around `{arguments}`."""
    syntax: Syntax
    between: str = ""
    shares_section: bool = False
    listed: bool = False
    """The calls of a section stand in square brackets."""
    bare: bool = False
    """Where the answer starts, the section's markers may be left out."""
    reserved: tuple[str, ...] = ()
    """What the names of the model's built-in tools start with. Using one is no call."""
    scenarios: str | None = None
    """The name of its built-in scenarios. A mere variant has none."""

    @property
    def open(self) -> str:
        return self.section.partition("{calls}")[0].strip()

    @property
    def close(self) -> str:
        return self.section.partition("{calls}")[2].strip()

    @property
    def head(self) -> str:
        return self.call.partition("{arguments}")[0]

    @cached_property
    def markers(self) -> tuple[str, ...]:
        templates = [self.section, self.call]
        if isinstance(self.syntax, Tagged):
            templates += self.syntax.templates
        elif isinstance(self.syntax, Pythonic):
            templates.append(self.syntax.quote or "")
        return markers_in(templates)

    @property
    def closing_markers(self) -> tuple[str, ...]:
        """Those that end an argument or the call."""
        templates = [closer.template for closer in self.closers]
        if isinstance(self.syntax, Tagged):
            templates.append(self.syntax.templates[0].partition("{value}")[2])
        elif isinstance(self.syntax, Pythonic):
            templates.append(self.syntax.quote or "")
        return markers_in(templates)

    @cached_property
    def closers(self) -> tuple[Tag, ...]:
        """What follows the last call's arguments, in order. A model may leave any of it out."""
        tail = self.call.partition("{arguments}")[2].strip()
        return tuple(Tag(each) for each in (tail, "]" * self.listed, self.close) if each)

    @cached_property
    def first(self) -> Tag:
        """All that comes before the arguments of a section's first call."""
        return self._starting(f"{self.open} {'[' * self.listed}")

    @cached_property
    def unframed(self) -> Tag:
        """The same without the section's marker."""
        return self._starting("[" * self.listed)

    @cached_property
    def later(self) -> Tag | None:
        """The same for another call in the same section."""
        if self.shares_section:
            return self._starting(f"{self.between} ")
        return self.unframed if self.open and self.unframed.lead else None

    def _starting(self, before: str) -> Tag:
        head = self.head.strip()
        if head and not head.endswith("}") and not isinstance(self.syntax, Pythonic):
            return Tag(before + head)
        # Only what comes next tells a name from a word.
        match self.syntax:
            case Tagged(templates):
                follows = [each.partition("{key}")[0] for each in templates]
                follows += [closer.template for closer in self.closers]
            case Pythonic("()"):
                follows = ["( {word} =", *(["( ) ]", "( ) ,"] if self.listed else ["( )"])]
            case _:
                follows = ["{{"]
        return Tag(before + head, follows)
