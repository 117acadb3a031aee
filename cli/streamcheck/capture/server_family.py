"""Learns the family of the model behind a server, for when no built-in family fits it."""

import json
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from streamcheck.capture.server import BAD_REQUEST_STATUSES, RequestRefused, ServedModel, Server
from streamcheck.capture.server_profiles import LLAMA_CPP, VLLM
from streamcheck.errors import StreamcheckError
from streamcheck.learning.fitting import family_if_new, try_learning
from streamcheck.learning.learn import Learned
from streamcheck.learning.sandbox import TIME_LIMIT_SECONDS
from streamcheck.learning.template import ChatTemplate, Conversation, Render, Rendered
from streamcheck.model.model_family import ModelFamily
from streamcheck.sources.chat_templates import model_name, template_of_model
from streamcheck_parsers.family_table import FamilyTable


def learn_from_server(
    server: Server, model: ServedModel, families: FamilyTable, model_files: str | None
) -> ModelFamily | None:
    """Return None if a built-in family fits, or if no template can be had or learned.

    `model_files` is the folder or the Hub name of the model, if its tokenizer could be loaded here.
    """
    name, learned = model_name(model.root or model.name), None
    if server.profile == LLAMA_CPP:
        learned = _from_props(server, name)
    if not learned and model_files and (template := template_of_model(model_files)):
        learned = try_learning(template, name)
    # A server may have been given another template than its model's, to make calls possible.
    if server.profile == VLLM and not (learned and learned.family.calls):
        learned = try_learning(ChatTemplate(""), name, _renderer(server, model)) or learned
    family = family_if_new(learned, families)
    return ModelFamily(family, is_given=False) if family else None


def _from_props(server: Server, name: str) -> Learned | None:
    with suppress(StreamcheckError):
        props = server.props()
        text, bos, eos = (
            value if isinstance(value, str) else None
            for value in (
                props.get("chat_template_tool_use") or props.get("chat_template"),
                props.get("bos_token"),
                props.get("eos_token"),
            )
        )
        return try_learning(ChatTemplate(text, bos, eos), name) if text else None
    return None


def _renderer(server: Server, model: ServedModel) -> Render:
    """vLLM does not give out its template, but `/tokenize` renders any messages with it."""
    deadline = time.monotonic() + TIME_LIMIT_SECONDS

    def render(conversation: Conversation) -> Rendered:
        if time.monotonic() > deadline:
            raise StreamcheckError("the server renders too slowly")
        body = {
            "model": model.name,
            "messages": [_for_the_api(message) for message in conversation.messages],
            "add_generation_prompt": conversation.add_generation_prompt,
            "chat_template_kwargs": conversation.kwargs,
            **({"tools": conversation.tools} if conversation.tools else {}),
        }
        try:
            return Rendered(server.detokenize(model.name, server.post_tokenize(body)))
        except RequestRefused as refusal:
            if refusal.status not in (*BAD_REQUEST_STATUSES, 500):
                raise
            return Rendered("", refusal.server_message or str(refusal))

    return render


def _for_the_api(message: Mapping[str, Any]) -> Mapping[str, Any]:
    """The API takes a call's arguments as a string, and vLLM parses that for the template."""
    calls = []
    for call in message.get("tool_calls", ()):
        arguments = call["function"]["arguments"]
        text = arguments if isinstance(arguments, str) else json.dumps(arguments)
        calls.append({**call, "function": {**call["function"], "arguments": text}})
    return {**message, "tool_calls": calls} if calls else message
