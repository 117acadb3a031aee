"""Fits the advice in a skipped rule's reason to the way in which the stream was recorded.

The rules word it for `capture`. Someone who ran the proxy needs the proxy's options instead.
"""

from streamcheck.model.message import Message
from streamcheck.model.stream import Stream
from streamcheck.rules.twin_mismatch import NO_TWIN
from streamcheck.tokens.verify import NO_IDS

_DIALECTS_WITHOUT_TOKENS = ("responses", "messages")


def fitted_to_recording(reason: Message, stream: Stream) -> Message:
    if not stream.is_recording or stream.recorded_by == "capture":
        return reason
    if reason == NO_TWIN:
        why = ", as the proxy sends each request once" if stream.recorded_by == "proxy" else ""
        return Message(f"there is no non-streamed reply to compare with{why}")
    return Message(_why_no_ids(stream)) if reason == NO_IDS else reason


def _why_no_ids(stream: Stream) -> str:
    if stream.dialect in _DIALECTS_WITHOUT_TOKENS:
        return "this API has no token IDs: use chat completions, and record with proxy --token-ids"
    if not stream.is_streamed:
        return "the reply has no token IDs: have the client stream, and run proxy with --token-ids"
    if stream.added_fields:
        return (
            "the proxy asked for token IDs, and none came: if --url is a gateway, put the proxy "
            "between that and the server"
        )
    if stream.recorded_by == "proxy":
        return "the stream has no token IDs or logprobs: run proxy with --token-ids"
    return "the stream has no token IDs or logprobs: record it with capture, or proxy --token-ids"
