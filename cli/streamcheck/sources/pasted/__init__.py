"""Finds a stream's events in text that was logged, printed or pasted.

Such text is rarely what the server sent. Its lines may have a log's prefix or a Markdown quote
mark, an event may be spread over several lines, and it may have been printed by Python:

    10:15:00 DEBUG data: {"choices": [{"delta": {"content": "Hi"}}]}
    > ChatCompletionChunk(choices=[Choice(delta=ChoiceDelta(content='Hi'))])

So no log format is parsed as such. The text is searched for anything that could be an event:

1. `curl.py` removes curl's own output, which can land in the middle of an event.
2. `scanning.py` finds snippets: bracketed values, string literals and SSE fields, whatever comes
   before or after them on their lines.
3. `selection.py` parses each snippet as JSON or, with `reprs.py`, as a Python repr. It then decides
   which of them are the stream's events, and returns those as JSON for `wire.Reader` to decode.

Nothing in the text is ever evaluated. All this is much slower than `wire.Reader` alone, so
`saved.py` uses it only for a file that is not a clean stream.
"""
