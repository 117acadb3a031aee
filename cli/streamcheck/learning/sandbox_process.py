"""The program that `sandbox.py` starts. It imports nothing of streamcheck, so it starts quickly.

Each line of its input and output is JSON. The first line has the template, and each later one a
conversation. The template gets the functions that transformers and llama.cpp give it.
"""

import json
import math
import sys
from contextlib import suppress
from datetime import datetime
from typing import Any, ClassVar, NoReturn

from jinja2 import Template, TemplateError, TemplateSyntaxError, Undefined, nodes
from jinja2.exceptions import SecurityError
from jinja2.ext import Extension
from jinja2.parser import Parser
from jinja2.runtime import Context
from jinja2.sandbox import SandboxedEnvironment
from jinja2.utils import missing

_MAX_MEMORY_BYTES = 1 << 30
_MAX_RENDERED_LENGTH = 1 << 20
_NOW = datetime(2026, 1, 2, 3, 4, 5)
"""The time is fixed, since conversations must differ only where their messages do."""


class _GenerationTag(Extension):
    """transformers marks the assistant's tokens with `{% generation %}`, which writes nothing."""

    tags = {"generation"}  # noqa: RUF012 - The base class declares it.

    def parse(self, parser: Parser) -> list[nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


class _WatchedMessage(dict[str, Any]):
    """A message that notes which other keys the template would have read."""

    _missed: ClassVar[list[str]] = []

    def __contains__(self, key: object) -> bool:
        if not (found := super().__contains__(key)) and isinstance(key, str):
            self._missed.append(key)
        return found

    def __missing__(self, key: str) -> NoReturn:
        self.__contains__(key)
        raise KeyError(key)

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401


class _WatchedContext(Context):
    """Notes which other variables the template would have read."""

    missed: ClassVar[list[str]] = []

    def resolve_or_missing(self, key: str) -> Any:
        if (value := super().resolve_or_missing(key)) is missing:
            self.missed.append(key)
        return value


def _raise_exception(message: str) -> NoReturn:
    raise TemplateError(message)


def _to_json(value: Any, ensure_ascii: bool = False, *args: Any, **options: Any) -> str:
    """Unlike Jinja's own filter, it neither escapes HTML nor sorts the keys."""
    options |= zip(("indent", "separators", "sort_keys"), args, strict=False)
    return json.dumps(value, ensure_ascii=ensure_ascii, default=_as_plain_value, **options)


def _as_plain_value(value: Any) -> Any:
    return None if isinstance(value, Undefined) else list(value)


def compile_template(source: str) -> Template:
    # Each conversation is a fresh copy, so a template may change its lists, as Kimi K2's does.
    environment = SandboxedEnvironment(
        trim_blocks=True,
        lstrip_blocks=True,
        extensions=[_GenerationTag, "jinja2.ext.loopcontrols", "jinja2.ext.do"],
    )
    environment.context_class = _WatchedContext
    environment.filters.update(tojson=_to_json, fromjson=json.loads, from_json=json.loads)
    environment.globals.update(raise_exception=_raise_exception, strftime_now=_NOW.strftime)
    return environment.from_string(source)


def render(template: Template, variables: dict[str, Any], asked: dict[str, Any]) -> dict[str, Any]:
    keys, names = _WatchedMessage._missed, _WatchedContext.missed
    keys.clear()
    names.clear()
    messages = [_WatchedMessage(m) if m["role"] == "assistant" else m for m in asked["messages"]]
    # FireFunction's template wants the tools as text, and the date as a variable.
    older = {"functions": json.dumps(asked["tools"] or []), "datetime": str(_NOW)}
    given = {key: asked[key] for key in ("tools", "add_generation_prompt")}
    text = error = ""
    try:
        text = template.render(older | variables | given | asked["kwargs"], messages=messages)
    except SecurityError as refusal:
        return {"fatal": f"the chat template tries to leave its sandbox: {refusal}"}
    except MemoryError:
        raise
    except Exception as failure:  # A template can fail in any way that an expression can.
        error = str(failure)[:1000] or type(failure).__name__
    if len(text) > _MAX_RENDERED_LENGTH:
        return {"fatal": f"the chat template writes over {_MAX_RENDERED_LENGTH >> 20} MiB of text"}
    return {
        "text": text.encode(errors="replace").decode(),
        "error": error,
        "missing_keys": list(dict.fromkeys(keys)),
        "missing_variables": list(dict.fromkeys(names)),
    }


def _limit_resources(seconds: float) -> None:
    """The limit on CPU time ends this process even if its parent was killed first."""
    if sys.platform != "win32":
        import resource

        limits = {
            resource.RLIMIT_CPU: math.ceil(seconds) + 1,
            resource.RLIMIT_AS: _MAX_MEMORY_BYTES,
        }
        for kind, limit in limits.items():
            with suppress(ValueError, OSError):  # It is lower already, or macOS does not have it.
                resource.setrlimit(kind, (limit, limit))


def _answer(value: dict[str, Any]) -> None:
    print(json.dumps(value), flush=True)


def main() -> None:
    _limit_resources(float(sys.argv[1]))
    first = json.loads(sys.stdin.readline())
    try:
        template = compile_template(first["source"])
        _answer({})
        for line in sys.stdin:
            _answer(render(template, first["variables"], json.loads(line)))
    except TemplateSyntaxError as error:
        _answer({"fatal": f"line {error.lineno} of the chat template: {error.message}"})
    except (SyntaxError, RecursionError):
        _answer({"fatal": "the chat template is nested too deeply"})
    except MemoryError:
        _answer({"fatal": f"the chat template needs over {_MAX_MEMORY_BYTES >> 30} GiB of memory"})


if __name__ == "__main__":
    main()
