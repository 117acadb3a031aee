"""Separates a rendered prompt from the model's output, in a text that has one after the other."""

from streamcheck_parsers.family import Family
from streamcheck_parsers.family_table import FamilyTable


def split_off_prompt(text: str, families: FamilyTable) -> tuple[str | None, str]:
    """Return the prompt, or None if the text does not start with one, and then the output."""
    splits = (at for family in families if (at := _end_of_prompt(text, family)))
    at = max(splits, default=0)
    return (text[:at], text[at:]) if at else (None, text)


def _end_of_prompt(text: str, family: Family) -> int:
    before, _, after = family.prompt_template.partition("{text}")
    tokens = (*family.chat_template_tokens, *family.marker_tokens)
    opening_markers = [token for token in tokens if token in before]
    # An output may run on into further turns, but it does not start with one.
    starts = (*opening_markers, *family.chat_template_tokens)
    if not opening_markers or not text.lstrip().startswith(starts):
        return 0
    # Later turns lack the BOS token, so take the least that tells the user's turn from the model's.
    endings = (before[before.rfind(marker) :].strip() for marker in opening_markers)
    user_start = min((each for each in endings if each not in after), key=len, default=before)
    header = after[after.rfind(family.turn_start) :] if family.turn_start in after else ""
    header = (header or family.thinking_on_suffix or after).rstrip("\n")
    if (last_turn := text.rfind(user_start)) < 0:
        return 0
    # A tool's result may follow the user's last turn. The model's own turn can have several starts.
    other_turn = text.rfind(family.turn_start)
    while other_turn > last_turn and text.startswith(header, other_turn):
        other_turn = text.rfind(family.turn_start, 0, other_turn)
    is_repeated_in_reply = any(header in marker for marker in family.markers)
    at = (
        text.find(header, max(last_turn, other_turn))
        if is_repeated_in_reply
        else text.rfind(header)
    )
    if at < last_turn:
        return 0
    end = at + len(header)
    end += len(after) - len(after.rstrip("\n")) if text.startswith("\n", end) else 0
    suffixes = (family.thinking_off_suffix or "", family.thinking_on_suffix or "")
    return end + max((len(each) for each in suffixes if text.startswith(each, end)), default=0)
