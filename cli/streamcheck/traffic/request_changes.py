"""Says how two requests differ. That may explain a changed reply, but is not a change in itself."""

from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher

from streamcheck.model.request import Request
from streamcheck.model.wording import count, shorten
from streamcheck.traffic.digests import canonical_json, text_digest
from streamcheck.traffic.messages import ChatMessage, messages_of
from streamcheck.traffic.pairing import message_digest

_COMPARED_APART = ("messages", "tools", "prompt", "stop", "max_tokens", "max_completion_tokens")
_ABOUT_THE_TRANSPORT = (
    *("stream_options", "return_token_ids"),
    *("return_input_ids_in_sglext", "return_output_ids_in_sglext"),
)
"""Every gateway sets these as it likes, and so does `capture`. The model never sees them."""


def request_changes(old: Request, new: Request) -> list[str]:
    if not (old.known and new.known):
        return []
    in_messages = _message_changes(messages_of(old), messages_of(new))
    return [*_field_changes(old, new), *_tool_changes(old, new), *in_messages]


def _field_changes(old: Request, new: Request) -> Iterator[str]:
    before, after = _fields(old), _fields(new)
    for name in dict.fromkeys([*before, *after]):
        was, now = shorten(before.get(name, "")), shorten(after.get(name, ""))
        if name not in after:
            yield f"{shorten(name)} was {was}, and is now missing"
        elif name not in before:
            yield f"{shorten(name)} was added, as {now}"
        elif not text_digest(f"[{before[name]}]").matches(text_digest(f"[{after[name]}]")):
            yield f"{shorten(name)} was {was}, and is now {now}"


def _fields(request: Request) -> dict[str, str]:
    left_out = (*_COMPARED_APART, *_ABOUT_THE_TRANSPORT)
    fields = {name: value for name, value in request.body.items() if name not in left_out}
    fields |= {"stop": request.stop_strings or None, "max_tokens": request.max_tokens}
    fields["stream"] = fields.get("stream") or None
    return {name: canonical_json(value) for name, value in fields.items() if value is not None}


def _tool_changes(old: Request, new: Request) -> Iterator[str]:
    before, after = old.tools, new.tools
    for name in dict.fromkeys([*before, *after]):
        if name not in before or name not in after:
            yield f"the tool {shorten(name)} {'is now missing' if name in before else 'was added'}"
        elif before[name] != after[name]:
            where = ".".join(_first_difference(before[name], after[name]))
            yield (
                f"the schema of the tool {shorten(name)} differs"
                + f" at {shorten(where)}" * bool(where)
            )


def _first_difference(old: object, new: object) -> Iterator[str]:
    """Yield the keys that lead to the first value that differs or is missing."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key in {**old, **new}:
            if key not in old or key not in new or old[key] != new[key]:
                yield key
                yield from _first_difference(old.get(key), new.get(key))
                return


def _message_changes(old: Sequence[ChatMessage], new: Sequence[ChatMessage]) -> Iterator[str]:
    """No message is named by its number, so that one change in many requests reads the same."""
    before, after = list(map(message_digest, old)), list(map(message_digest, new))
    spans = SequenceMatcher(None, before, after).get_opcodes() if before != after else []
    for action, old_start, old_end, new_start, new_end in spans:
        affected = old[old_start:old_end] or new[new_start:new_end]
        if action != "equal":
            roles = "/".join(dict.fromkeys(shorten(each.role, 12) for each in affected))
            verb = {"delete": "removed", "insert": "added", "replace": "changed"}[action]
            were = "was" if len(affected) == 1 else "were"
            yield f"{count(len(affected), f'{roles} message')} {were} {verb}"
    had, has = (any(each.reasoning.strip() for each in side) for side in (old, new))
    if had != has and before == after:
        yield f"the reasoning of earlier replies was {'removed' if had else 'added'}"
