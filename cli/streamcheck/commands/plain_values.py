"""Lets a command start without importing pydantic.

Since 0.29, typer validates each option with pydantic, even one that was not given. That import is a
third of a short command's time. Defaults and plain text need no validation, so they skip it here.
A number, a path or a choice that the user typed still goes through typer. A default does not, so it
must already be the value that the command should get.
"""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, get_type_hints

_TEXT_TYPES = (str, str | None, list[str], list[str] | None)


def skip_needless_validation(parameters: Iterable[Any], function: object) -> None:
    """Change these options and arguments of the command that calls `function`."""
    types = get_type_hints(function)
    for parameter in parameters:
        is_text = types.get(parameter.name) in _TEXT_TYPES and not parameter.callback
        validate = parameter.process_value
        parameter.process_value = partial(_process_value, parameter, validate, is_text)


def _process_value(
    parameter: Any, validate: Callable[[Any, Any], Any], is_text: bool, context: Any, value: Any
) -> Any:
    if value is parameter.default and not parameter.required:
        return value
    if is_text and value:
        return value if isinstance(value, str) else list(value)
    return validate(context, value)
