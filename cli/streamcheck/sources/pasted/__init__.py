"""Finds the evidence in text that was logged, printed or pasted.

Such text is rarely what the server sent. Its lines may have a log's prefix or a Markdown quote
mark, an object may be spread over several lines, and it may be only a part of a chunk or a reply:

    10:15:00 DEBUG data: {"choices": [{"delta": {"content": "Hi"}}]}
    > ChoiceDeltaToolCall(index=0, function=ChoiceDeltaToolCallFunction(arguments='{"a'))
    "message": {"content": "Hi</think>", ...},   <-- why is that here?

So no library's format is parsed as such. The text is searched for objects, and each is recognised
by its shape. `reading.py` runs these stages:

1. `curl.py` removes curl's own output, which can land in the middle of an event, and `quotes.py`
   restores the quotes and spaces that a forum has changed.
2. `vllm_log.py` and `llama_log.py` take the lines of those servers' logs that are not objects.
3. `scanning.py` finds snippets: bracketed values, string literals and SSE fields.
4. `collecting.py` parses each with `values.py`, and asks `shapes.py` what it is.
5. `grouping.py` sorts those pieces into streams and replies. `parts.py` joins printed deltas and
   calls for it, and `shortened.py` mends the events that have `...` in them.
6. `quoting_errors.py` finds the error messages that quote a model's output.
7. If there is no stream or whole reply, `labels.py` restates as JSON a reply that was printed as
   text, and the text is searched again.
8. `plain_output.py` looks for a model's own markup in what is left.

`unread.py` finds the lines that look like evidence and are in no result, so that the verdict can
say so. Nothing in the text is ever evaluated, and each stage takes time in proportion to its
length. All this is much slower than `wire.Reader` alone, so `saved.py` uses it only for a file that
is not a clean stream.
"""
