"""Describes how a model writes its reasoning and its tool calls.

A family's definition fills in the fields, with templates in the syntax of `tags.py`. The properties
derive from those templates the markers and the tags that the reference parser looks for.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from streamcheck_parsers.tags import Tag, as_template, fill_template, markers_in


@dataclass(frozen=True, eq=False)
class ReasoningFormat:
    names: tuple[str, ...]
    """The format's name for `vllm serve --reasoning-parser`, and then any aliases."""
    template: str = "<think>{text}</think>"
    """The markup around the reasoning's `{text}`, with the chat template's whitespace."""
    can_repeat: bool = False
    """The reasoning may start anywhere and more than once, as gpt-oss's `analysis` messages do.

    Otherwise it can start only at the beginning of the reply.
    """

    @cached_property
    def start_tag(self) -> Tag:
        return Tag(self.template.partition("{text}")[0])

    @cached_property
    def end_tag(self) -> Tag:
        return Tag(self.template.partition("{text}")[2])

    @cached_property
    def start_marker(self) -> str:
        """The start tag as plain text, such as `<think>`."""
        return fill_template(self.start_tag.template)

    @cached_property
    def end_marker(self) -> str:
        """The end tag as plain text, such as `</think>`."""
        return fill_template(self.end_tag.template)

    @cached_property
    def markers(self) -> tuple[str, ...]:
        """The start and end markers in full, and then the single markers that they are made of."""
        # A start tag that names a tool has no fixed text to search for.
        in_full = () if "{name}" in self.template else (self.start_marker, self.end_marker)
        return *in_full, *markers_in([self.template])


class Json:
    """The arguments are a JSON object, and the name is outside it: `{"port": "Brest"}`."""


class JsonWithName(NamedTuple):
    """One JSON object holds both: `{"name": "get_tide", "arguments": {"port": "Brest"}}`."""

    members: tuple[tuple[str, str], ...] = (("name", "{name}"), ("arguments", "{arguments}"))
    """The object's keys in the order in which they are written, each with a template for its value.

    `{arguments:string}` stands for arguments that are written as a string of JSON.
    """

    @property
    def name_key(self) -> str:
        return next(key for key, value in self.members if value == "{name}")

    @property
    def arguments_keys(self) -> tuple[str, ...]:
        """Models mix up "arguments" and "parameters", so both are always read."""
        own = (key for key, value in self.members if value.startswith("{arguments"))
        return *own, "arguments", "parameters"


class Tagged(NamedTuple):
    """Each argument stands between two tags: `<parameter=port>Brest</parameter>`.

    A string is written without quotes or escapes, and any other value as JSON.
    """

    templates: tuple[str, ...]
    """Templates for one argument. All are read, and the first is the one that is written.

    Each has `{key}` and `{value}`. It may also have `{type}`, for a JSON type's name, or
    `{is_string}`, for `true` or `false`.
    """
    escapes_keys: bool = False
    """In a key, `&` is written as `&amp;` and `"` as `&quot;`."""
    separator: str = ""
    """What stands between two arguments."""
    quotes_strings: bool = False
    """A string is written as JSON too, in quotes and with escapes."""
    list_item_key: str | None = None
    """If set, a list or an object is not JSON but more tags, and a list's items have this key."""
    escapes_values: bool = False
    """A value is escaped as in XML, so that `<` is written as `&lt;`."""


class Pythonic(NamedTuple):
    """Keyword arguments with literal values: `(port="Brest", days=2)`.

    The defaults are Python's. Gemma 4 changes them all, and writes `{port:<|"|>Brest<|"|>,days:2}`.
    """

    brackets: str = "()"
    """The two characters around the arguments."""
    assign: str = "="
    """What is written between a key and its value: one character, and any whitespace."""
    comma: str = ", "
    """What is written between two arguments: one character, and any whitespace."""
    quote: str | None = None
    """A marker that replaces Python's quotes. With one, nothing is escaped and no key is quoted."""


ArgumentSyntax = Json | JsonWithName | Tagged | Pythonic


@dataclass(frozen=True, eq=False)
class CallFormat:
    """One way to write tool calls. A section holds one or more calls, and a call its arguments.

    The examples are in Qwen3's XML format unless they say otherwise:

        <tool_call>                               section_template
        <function=get_tide>                         call_template
        <parameter=port>Brest</parameter>             syntax
        </function>                                 call_template
        </tool_call>                              section_template
    """

    names: tuple[str, ...]
    """The format's name for `vllm serve --tool-call-parser`, and then any aliases."""
    section_template: str
    r"""The markup around `{calls}`: `<tool_call>\n{calls}\n</tool_call>`."""
    call_template: str
    r"""The markup around one call's `{arguments}`: `<function={name}>\n{arguments}</function>`.

    It needs `{name}` unless the syntax is `JsonWithName`. It may have the call's `{id}`, its
    `{index}`, which counts from 0, or its `{number}`, which counts from 1.
    """
    syntax: ArgumentSyntax
    """How the `{arguments}` are written."""
    separator: str = ""
    """What stands between two calls, or between their sections if each call has its own."""
    calls_share_section: bool = False
    """Parallel calls go in one section, as in Kimi K2. Qwen3 opens a new section for each call."""
    calls_in_brackets: bool = False
    """A section's calls form a list in square brackets, as in Llama 4's `[f(a=1), g(b=2)]`."""
    allows_bare_calls: bool = False
    """At the start of the answer, a call may be bare: without the markers of its section.

    Llama 3 often writes `{"name": …}` with no `<|python_tag|>` before it.
    """
    is_single: bool = False
    """The model makes only one call in a reply, so that no scenario has two."""
    builtin_tool_prefixes: tuple[str, ...] = ()
    """What the names of the model's built-in tools start with, such as gpt-oss's `browser.`.

    A message to such a tool is not a call for the client.
    """
    empty_call_templates: tuple[str, ...] = ()
    """Whole calls without arguments, such as `<invoke name="{name}"/>`. The first is written."""
    ignores_text_in_section: bool = False
    """A section may be empty, and text between its calls is dropped, as Kimi K2's parsers do."""
    unusual_markers: tuple[str, ...] = ()
    """Marker tokens in the templates whose shape does not show that they are markers."""
    scenario_set: str | None = None
    """The NAME in `scenario:NAME/call`. A minor variant of another format gets no scenarios."""

    @cached_property
    def section_start(self) -> str:
        """`<tool_call>`. It is empty if the format has no sections, as in gpt-oss."""
        return fill_template(self.section_template.partition("{calls}")[0]).strip()

    @cached_property
    def section_end(self) -> str:
        """`</tool_call>`. It is empty if nothing closes a section, as in Mistral."""
        return fill_template(self.section_template.partition("{calls}")[2]).strip()

    @property
    def bare_call_may_be_text(self) -> bool:
        """A call can come with no marker at all, so only its tool's name tells it from text."""
        return self.allows_bare_calls and bool(self.section_start or not self.markers)

    @property
    def header_template(self) -> str:
        """The part of `call_template` before the arguments: `<function={name}>` and a newline."""
        return self.call_template.partition("{arguments}")[0]

    @property
    def templates(self) -> list[str]:
        """All the templates that the markup of a call is written with."""
        templates = [self.section_template, self.call_template]
        templates += [self.separator] if self.calls_share_section else []
        if isinstance(self.syntax, Tagged):
            templates += [*self.syntax.templates, self.syntax.separator]
        elif isinstance(self.syntax, Pythonic):
            templates.append(self.syntax.quote or "")
        return templates

    @cached_property
    def markers(self) -> tuple[str, ...]:
        return *markers_in(self.templates), *self.unusual_markers

    @cached_property
    def closing_markers(self) -> tuple[str, ...]:
        """The markers that end an argument, a call or a section."""
        templates = [tag.template for tag in self.end_tags]
        if isinstance(self.syntax, Tagged):
            templates.append(self.syntax.templates[0].partition("{value}")[2])
        elif isinstance(self.syntax, Pythonic):
            templates.append(self.syntax.quote or "")
        return markers_in(templates)

    @cached_property
    def end_tags(self) -> tuple[Tag, ...]:
        """What follows the arguments of a section's last call: `</function>`, `</tool_call>`.

        They come in this order, but a model may leave any of them out.
        """
        call_end = self.call_template.partition("{arguments}")[2]
        call_end = (call_end.partition("{name}")[2] if self.name_is_last else call_end).strip()
        return (Tag(call_end), *self.section_end_tags) if call_end else self.section_end_tags

    @property
    def name_is_last(self) -> bool:
        """The name follows the arguments, as in `{arguments}<|to|>{name}`."""
        has_name = "{name}" in self.call_template and not isinstance(self.syntax, JsonWithName)
        return has_name and "{name}" not in self.header_template

    @cached_property
    def last_name_tag(self) -> Tag:
        """If the name is last, this is all from the end of the arguments to the end of the name."""
        before_name = self.call_template.partition("{arguments}")[2].partition("{name}")[0]
        return Tag(before_name + "{name}", [tag.template for tag in self.argument_end_tags])

    @cached_property
    def argument_end_tags(self) -> tuple[Tag, ...]:
        """What shows that a call's arguments are over. With no end tags, the next call does."""
        return self.end_tags or (self.start_of_next_call or self.start_with_section,)

    @cached_property
    def section_end_tags(self) -> tuple[Tag, ...]:
        """Those of the `end_tags` that are not part of the call."""
        list_end = "]" if self.calls_in_brackets else ""
        return tuple(Tag(as_template(each)) for each in (list_end, self.section_end) if each)

    @cached_property
    def start_with_section(self) -> Tag:
        """All that precedes a section's first arguments: `<tool_call> <function={name}>`."""
        return self._start_tag(self._before_first_call)

    @cached_property
    def start_without_section(self) -> Tag:
        """The same, if the model leaves out the section's marker: `<function={name}>`."""
        return self._start_tag(self._list_start)

    @cached_property
    def start_of_next_call(self) -> Tag | None:
        """What starts a further call inside the same section. None if there cannot be one."""
        if self.calls_share_section:
            return self._start_tag(f"{self.separator} ")
        # A model may put two calls in one section anyway. That shows if a call has its own tag.
        has_own_tag = self.section_start and self.start_without_section.prefix
        return self.start_without_section if has_own_tag else None

    @cached_property
    def first_empty_calls(self) -> tuple[Tag, ...]:
        """Like `start_with_section`, but each tag is a whole call that has no arguments."""
        return self._empty_calls(self._before_first_call)

    @cached_property
    def next_empty_calls(self) -> tuple[Tag, ...]:
        """Like `start_of_next_call`, but each tag is a whole call that has no arguments."""
        return self._empty_calls(f"{self.separator} ") if self.start_of_next_call else ()

    def _empty_calls(self, before: str) -> tuple[Tag, ...]:
        # A name at the end could go on, so what follows it must be seen.
        following = [tag.template for tag in self.section_end_tags]
        following.append((self.start_of_next_call or self.start_with_section).template)
        usual = self.call_template.replace("{arguments}", "")
        return tuple(
            Tag(before + template, following if template.endswith("{name}") else ())
            for template in self.empty_call_templates
            if template != usual or isinstance(self.syntax, Pythonic | JsonWithName)
        )

    @property
    def _before_first_call(self) -> str:
        return f"{as_template(self.section_start)} {self._list_start}"

    @property
    def _list_start(self) -> str:
        return "[" if self.calls_in_brackets else ""

    def _start_tag(self, before_header: str) -> Tag:
        header = self.header_template.strip()
        ends_in_fixed_text = header and not header.endswith(("}", '}"'))  # A quote may be missing.
        if ends_in_fixed_text and isinstance(self.syntax, Json | Tagged):
            return Tag(before_header + header)
        # A header such as `{name}` matches any word, so the arguments must be seen to start too.
        match self.syntax:
            case Tagged(templates):
                followed_by = [
                    each.partition("{key}")[0].strip() or each.partition("{value}")[0]
                    for each in templates
                ]
                followed_by += [tag.template for tag in self.end_tags]
            case Pythonic(brackets="()", assign=assign):
                no_arguments = ["( ) ]", "( ) ,"] if self.calls_in_brackets else ["( )"]
                followed_by = [f"( {{word}} {assign.strip()}", *no_arguments]
            case Pythonic(brackets):
                followed_by = [as_template(brackets[0])]
            case _:
                followed_by = ["{{"]
        return Tag(before_header + header, followed_by)
