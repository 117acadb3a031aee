"""Invents formats that no model has, and writes a chat template for each."""

import json
import random
import re
from typing import NamedTuple

from streamcheck.learning import sandbox_process
from streamcheck.learning.template import Rendered

WORDS = re.findall(
    r"\w+",
    """mull muse ponder scratch inner aside act use ask run tool invoke exec fn item slot field arg
    val with sep next say reply speak final done over halt turn block group batch""",
)
# Each style has an opening marker and its closing one, with `%` for a word.
STYLES = [
    ("<%>", "</%>"),
    ("<|%|>", "<|/%|>"),
    ("<|%_begin|>", "<|%_end|>"),
    ("<｜%▁start｜>", "<｜%▁stop｜>"),
    ("<acme:%>", "</acme:%>"),
    ("<|%>", "<%|>"),
    ("[%]", "[/%]"),
    ("[[%]]", "[[/%]]"),
    ("<<%>>", "<</%>>"),
    ("⟦%⟧", "⟦/%⟧"),
    ("@@%@@", "@@end_%@@"),
    ("⟪%⟫", "⟪/%⟫"),
    ("~~%~~", "~~/%~~"),
    ("‹%|", "|%›"),
    ("=== BEGIN % ===", "=== END % ==="),
]
NAME, ARGUMENTS = "{{ c.function.name }}", "{{ c.function.arguments | tojson }}"


class Format(NamedTuple):
    template: str
    reasoning_key: str | None
    thinking_on: dict
    thinking_off: dict
    stop_token: str


def text(literal):
    """Jinja for exactly this text, whatever its whitespace and braces."""
    return f"{{{{ {json.dumps(literal, ensure_ascii=False)} }}}}"


class _Inventor:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.words = self.random.sample(WORDS, len(WORDS))
        self.style = self.random.choice(STYLES)
        self.space = self.random.choice(["", "", "\n"])

    def chance(self, probability=0.5):
        return self.random.random() < probability

    def pair(self):
        word = self.words.pop()
        word = word.upper() if self.style[0] == "[%]" else word
        return [marker.replace("%", word) for marker in self.style]

    def marker(self):
        return self.pair()[0]

    def around(self, inside):
        start, end = self.pair()
        return text(start + self.space) + inside + text(self.space + end)

    def each_argument(self, body, separator=""):
        joint = f"{{% if not loop.last %}}{text(separator)}{{% endif %}}"
        return f"{{% for k, v in c.function.arguments.items() %}}{body}{joint}{{% endfor %}}"

    def json_object(self):
        name_key = self.random.choice(["name", "tool", "fn", "tool_name"])
        arguments_key = self.random.choice(["arguments", "input", "args", "with"])
        members = [f'"{name_key}": c.function.name', f'"{arguments_key}": c.function.arguments']
        members += ['"id": c.id'] * self.chance(0.3)
        self.random.shuffle(members)
        value = f"{{ {', '.join(members)} }}"
        value = self.random.choice(
            [value] * 4
            + [f'{{"type": "function", "function": {value} }}']
            + ["{c.function.name: c.function.arguments}"]
        )
        return f"{{{{ {value} | tojson{self.random.choice(['', '', '(indent=2)'])} }}}}"

    def header(self):
        extra = self.random.choice(
            ["", "", "", "{{ c.id }}", "{{ loop.index0 }}", "{{ loop.index }}"]
        )
        if not extra:
            return NAME
        return self.random.choice([extra + text(self.marker()) + NAME, NAME + text("#") + extra])

    def tagged(self):
        value = self.random.choice(
            ["{{ v if v is string else v | tojson }}"] * 3 + ["{{ v | tojson }}"]
        )
        kind = self.random.randrange(4)
        if kind == 0:
            argument = self.around("{{ k }}").replace("\\n", "") + self.around(value)
        elif kind == 1:
            start, end = self.pair()
            argument = text(start) + "{{ k }}" + text(self.marker()) + value + text(end)
        elif kind == 2:
            word = self.words.pop()
            kinds = "{{ 'string' if v is string else 'json' }}"
            attribute = text('" type="') + kinds if self.chance() else ""
            opening = text(f'<{word} key="') + "{{ k }}" + attribute + text('">')
            argument = opening + value + text(f"</{word}>")
        else:
            argument = (
                text("<") + "{{ k }}" + text(">") + value + text("</") + "{{ k }}" + text(">")
            )
        return self.each_argument(argument + text(self.space), self.marker() * self.chance(0.2))

    def pythonic(self):
        start, end = self.random.choice(["()", "()", "{}", "[]"])
        assign, comma = (
            self.random.choice(["=", ": ", " = "]),
            self.random.choice([", ", ",", "; "]),
        )
        value = "{{ v | tojson }}"
        if self.chance(0.3):
            quote = text(self.marker())
            value = (
                f"{{% if v is string %}}{quote}{{{{ v }}}}{quote}{{% else %}}{value}{{% endif %}}"
            )
        return text(start) + self.each_argument("{{ k }}" + text(assign) + value, comma) + text(end)

    def calls(self):
        kind = self.random.choice(["object", "json", "tagged", "pythonic", "name last"])
        if kind == "object":
            call = self.json_object()
        elif kind == "json":
            call = self.header() + text(self.random.choice([self.marker(), "\n", " "])) + ARGUMENTS
        elif kind == "name last":
            call = ARGUMENTS + text(self.marker()) + NAME
        elif kind == "tagged":
            call = self.header() + text(self.random.choice([self.marker(), "\n"])) + self.tagged()
        else:
            call = NAME + self.pythonic()
        has_section = self.chance()
        is_list = has_section and kind in ("object", "pythonic") and self.chance()
        separator = ", " if is_list else self.random.choice([self.space] * 3 + [self.marker()])
        call = call if is_list else self.around(call)
        joint = f"{{% if not loop.last %}}{text(separator)}{{% endif %}}"
        calls = f"{{% for c in m.tool_calls %}}{call}{joint}{{% endfor %}}"
        calls = text("[") + calls + text("]") if is_list else calls
        return self.around(calls) if has_section else calls

    def format(self):
        key = self.random.choice([None, "reasoning_content", "reasoning", "thinking", "scratchpad"])
        switch = self.random.choice(["enable_thinking", "thinking", "deliberate"])
        start, end = self.pair()
        reasoning, prompt_end, has_switch = "", "", False
        if key:
            written = (
                f"{text(start + self.space)}{{{{ m.{key} }}}}{text(self.space + end + self.space)}"
            )
            reasoning = f"{{% if m.{key} %}}{written}{{% endif %}}"
            opens, has_switch = self.chance(), self.chance()
            on, off = text((start + self.space) * opens), text(start + end + self.space)
            prompt_end = (
                f"{{% if {switch} %}}{on}{{% else %}}{off}{{% endif %}}" if has_switch else on
            )
            if has_switch or opens:
                reasoning = f"{{% if m.{key} %}}{written}{{% else %}}{off}{{% endif %}}"
        content = self.around("{{ m.content }}") if self.chance(0.3) else "{{ m.content }}"
        turn, stop = f"<|{self.words.pop()}|>", f"<|{self.words.pop()}|>"
        header = text(f"{turn}assistant\n")
        template = (
            f"{{% if tools %}}{text(turn)}system {{{{ tools | tojson }}}}{text(stop)}{{% endif %}}"
            f"{{% for m in messages %}}{text(turn)}{{{{ m.role }}}}{text(chr(10))}"
            f"{{% if m.role == 'assistant' %}}{reasoning}{{% if m.content %}}{content}{{% endif %}}"
            f"{{% if m.tool_calls %}}{text(self.space)}{self.calls()}{{% endif %}}"
            f"{{% else %}}{{{{ m.content }}}}{{% endif %}}{text(stop + self.space)}{{% endfor %}}"
            f"{{% if add_generation_prompt %}}{header}{prompt_end}{{% endif %}}"
        )
        on, off = ({switch: value} if has_switch else {} for value in (True, False))
        return Format(template, key, on, off, stop)


def invent(seed):
    return _Inventor(seed).format()


def renderer(template):
    """Render as the sandbox's process does, but in this one, which saves starting it."""
    compiled = sandbox_process.compile_template(template)

    def render(conversation):
        asked = json.loads(json.dumps(conversation._asdict()))
        return Rendered(**sandbox_process.render(compiled, {"eos_token": "</s>"}, asked))

    return render
