"""Runs the parser that llama.cpp's server makes from a chat template.

The server is started with a model that generates the reply, token by token. So its detokenizer, its
stop strings and its grammar are all its own. It is started again for each new reply.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from streamcheck.detect.markup import call_format_in
from streamcheck.engines.servers.process import PrivateServer, find_binary
from streamcheck.engines.servers.scripted_model import MAX_VOCABULARY, write_model
from streamcheck.engines.servers.server_parser import Opening, ServerParser, last_turn
from streamcheck.engines.specs import EngineName
from streamcheck.learning.fitting import fitting_family, try_learning
from streamcheck.learning.learn import Learned
from streamcheck.model.request import Request
from streamcheck.model.stream import Chunk
from streamcheck.model.wording import common_prefix_length, shorten
from streamcheck.sources.chat_templates import is_hub_name, model_name, open_template, read_text
from streamcheck.wire import DIALECTS, Reader, error_message
from streamcheck_parsers.boundary import ForbiddenReply, ParserContext, Step, Token, Unreplayable
from streamcheck_parsers.family import Family
from streamcheck_parsers.family_table import FamilyTable
from streamcheck_parsers.parser_config import ParserConfig
from streamcheck_parsers.tags import pattern_for_any
from streamcheck_parsers.writing import Call, write_reply

_FIELDS_THAT_PARSERS_READ = (
    *("tools", "tool_choice", "parallel_tool_calls", "response_format", "stop"),
    "reasoning_effort",
)
_NO_REASONING = "none+"
"""Before the template, it stands for `--reasoning-format none`."""
_VARIABLES = {
    # Unlike a flag, a variable that some release does not know is no error.
    "LLAMA_ARG_HOST": "127.0.0.1",
    "LLAMA_ARG_PORT": "{port}",
    "LLAMA_ARG_CTX_SIZE": "0",
    "LLAMA_ARG_DEVICE": "none",
    "LLAMA_ARG_N_GPU_LAYERS": "0",
    "LLAMA_ARG_FIT": "off",
    "LLAMA_ARG_THREADS": "1",
    "LLAMA_ARG_THREADS_HTTP": "2",
    "LLAMA_ARG_N_PARALLEL": "1",
    "LLAMA_ARG_CACHE_RAM": "0",
    "LLAMA_ARG_ENDPOINT_SLOTS": "1",
    "LLAMA_SERVER_SLOTS_DEBUG": "1",  # With this, /slots shows what was generated.
    "LLAMA_OFFLINE": "1",
}


class LlamaCppParser(ServerParser):
    def __init__(
        self, server: PrivateServer, name: EngineName, parser: str, families: FamilyTable
    ) -> None:
        self._server, self._binary = server, find_binary(name, "llama-server")
        self._parses_reasoning = not parser.startswith(_NO_REASONING)
        parser = parser.removeprefix(_NO_REASONING)
        template = open_template(parser, read_text(parser))
        (server.folder / "template.jinja").write_text(template.text, encoding="utf-8")
        self.label = _NO_REASONING * (not self._parses_reasoning)
        self.label += parser if is_hub_name(parser) else Path(parser).name
        learned = try_learning(template, model_name(parser))
        family = families.given or (learned and _closest_family(learned, families))
        self.config = ParserConfig()
        if family:
            written = "\n".join(proof.text for proof in learned.proofs) if learned else ""
            calls = call_format_in(family, written)
            reasons = self._parses_reasoning and (
                families.given or (learned and learned.family.reasoning)
            )
            self.config = ParserConfig(
                family, family.reasoning if reasons else (), (calls,) if calls else family.calls
            )
        own = learned.family if learned else family
        self._switches = (own.thinking_off_kwargs, own.thinking_on_kwargs) if own else ({}, {})
        known = list(filter(None, (own, family)))
        # Converting a model to GGUF makes its markers visible where its parser needs that, as with
        # Gemma 4's quotes. So only a GGUF file can say that a marker is hidden.
        special = {text: True for each in known for text in each.chat_template_tokens}
        markers = {t: t in each.stop_tokens for each in known for t in each.marker_tokens}
        own_flags = dict(template.added_tokens or {})
        special |= markers | own_flags if parser.lower().endswith(".gguf") else own_flags | markers
        self._added = {text: Token(0, text.encode(), True, flag) for text, flag in special.items()}
        end = template.eos_token or (own.stop_tokens[0] if own else "</s>")
        self._start_token, self._end_token = (
            Token(0, text.encode(), True, True) for text in (template.bos_token or "<s>", end)
        )
        self._prompts: dict[str, str] = {}
        self._script: tuple[Sequence[Token], int] = (), 1
        self._start()
        # A build from an archive has no number of its own, and reports 0 or 1.
        number, _, commit = server.json("/props")["build_info"].removeprefix("b").partition("-")
        self.version = commit if number in ("0", "1") else number

    def prompt_opens_reasoning(self, context: ParserContext, *, thinks: bool) -> bool | None:
        family = self.config.family
        prompt = self._prompt(self._body(context, thinks))
        return family.opens_reasoning(prompt) if family else None

    def exchange(
        self, context: ParserContext, steps: Sequence[Step], opening: Opening, *, stream: bool
    ) -> Iterator[tuple[int, Chunk]]:
        body = self._body(context, opening.thinks)
        tokens, step_indexes = self._tokens(context, steps, opening)
        if not tokens:
            return
        # The model must not end at a marker that only happens to be the last before the limit.
        is_ended = steps[-1].finish_reason == "stop"
        has_end_token = (
            is_ended and tokens[-1].added and not steps[-1].text.endswith(tokens[-1].text)
        )
        reply = tokens[:-1] if has_end_token else tokens
        end = tokens[-1] if has_end_token else self._end_token
        self._serve(body, [*reply, end], may_go_on=not is_ended)
        body |= {"max_tokens": len(reply) + is_ended, "stream": stream, "timings_per_token": True}
        response = self._server.request("/v1/chat/completions", body)
        if response.is_client_error:
            raise ForbiddenReply(
                f"llama.cpp refused the request: {error_message(response.content)}"
            )
        self._require_generated(reply, Request(body).stop_strings)
        if not (stream and response.is_success):
            error = Chunk(0, error=error_message(response.content))
            whole = (
                DIALECTS["chat"].decode_reply(response.content) if response.is_success else error
            )
            yield len(steps) - 1, whole
            return
        # One token can give several chunks, of which only the last has the count of tokens so far.
        count, reader, counted = len(tokens), Reader(), []
        for chunk in reversed([*reader.feed(response.content), *reader.finish()]):
            timings = json.loads(chunk.raw.decode(errors="replace")).get("timings") or {}
            count = min(timings.get("predicted_n", count), len(tokens))
            is_end = chunk.error is not None or any(sent.finish_reason for sent in chunk.choices)
            counted.append((len(steps) - 1 if is_end else step_indexes[count - 1], chunk))
        yield from reversed(counted)

    def _body(self, context: ParserContext, thinks: bool) -> dict[str, Any]:
        request = context.request
        body = {
            name: request[name]
            for name in _FIELDS_THAT_PARSERS_READ
            if request.get(name) is not None
        }
        if name := Request(request).named_tool:
            # llama.cpp takes no named choice, so its users require a call and offer just that tool.
            tools = [t for t in Request(request).items("tools") if t["function"]["name"] == name]
            body |= {"tools": tools, "tool_choice": "required"}
        given = request.get("chat_template_kwargs")
        switches = {**(given if isinstance(given, dict) else {})}
        if self.config.reasoning:
            switches |= {"enable_thinking": thinks, **self._switches[thinks]}
        if not self._parses_reasoning:
            body["reasoning_format"] = "none"
        messages = last_turn(request)
        for call in (call for message in messages for call in message.get("tool_calls", ())):
            call["function"]["arguments"] = "{}"
        return body | {"messages": messages, "chat_template_kwargs": switches, "temperature": 0}

    def _tokens(
        self, context: ParserContext, steps: Sequence[Step], opening: Opening
    ) -> tuple[list[Token], list[int]]:
        """Return the tokens to generate, and the index of each one's step."""
        known = {token.id: token._replace(id=0) for token in context.vocabulary}
        tokens, indexes, to_skip = [], [], opening.skipped
        if marker := opening.added.strip():
            tokens, indexes = [self._added.get(marker, Token(0, marker.encode()))], [0]
        for index, step in enumerate(steps):
            for token in map(known.__getitem__, step.token_ids):
                data, to_skip = (token.data or b"")[to_skip:], max(to_skip - len(token.text), 0)
                if data:
                    whole = self._added.get(token.text, token)
                    tokens.append(whole if data == token.data else Token(0, data))
                    indexes.append(index)
        if len(set(tokens)) > MAX_VOCABULARY // 2:
            raise Unreplayable(f"it is limited to {MAX_VOCABULARY // 2:,} different tokens a reply")
        return tokens, indexes

    def _serve(self, body: Mapping[str, Any], script: Sequence[Token], *, may_go_on: bool) -> None:
        """See that the running model generates this script after this request's prompt."""
        # New added tokens may change the prompt's length, so that is measured until it stays.
        while True:
            length = len(self._server.json("/tokenize", self._to_tokenize(body))["tokens"])
            running, running_length = self._script
            needed = len(script) - may_go_on
            fits = running[:needed] == script[:needed] and (len(running) > needed) == may_go_on
            if fits and length == running_length:
                return
            self._added |= {token.text: token for token in script if token.added}
            self._script = script, length
            self._start()

    def _to_tokenize(self, body: Mapping[str, Any]) -> dict[str, Any]:
        return {"content": self._prompt(body), "add_special": True, "parse_special": True}

    def _prompt(self, body: Mapping[str, Any]) -> str:
        """The server analyses its template anew for each request, so its answers are kept."""
        if not self._server.is_running:
            self._start()
        if (key := json.dumps(body)) in self._prompts:
            return self._prompts[key]
        response = self._server.request("/apply-template", body)
        if not response.is_success:
            raise ForbiddenReply(
                f"llama.cpp refused the request: {error_message(response.content)}"
            )
        return self._prompts.setdefault(key, response.json()["prompt"])

    def _start(self) -> None:
        folder, (reply, prompt_length) = self._server.folder, self._script
        self._server.stop()
        write_model(
            folder / "model.gguf",
            start=self._start_token,
            end=self._end_token,
            added=list(self._added.values()),
            reply=reply,
            prompt_length=prompt_length,
        )
        command = [str(self._binary), "--model", str(folder / "model.gguf"), "--no-warmup"]
        command += ["--jinja", "--chat-template-file", str(folder / "template.jinja")]
        self._server.start(command, _VARIABLES, "/health")

    def _require_generated(self, reply: Sequence[Token], stop_strings: Sequence[str]) -> None:
        """Where the server's grammar forbids a token, the model writes another reply."""
        [slot] = self._server.json("/slots")
        if "generated" not in slot:
            raise Unreplayable(
                f"llama.cpp {self.version} does not show what it generated: use 9222 or later"
            )
        wanted = b"".join(token.data or b"" for token in reply).decode(errors="ignore")
        generated = slot["generated"].replace("\ufffd", "")
        stops = [wanted.find(stop) for stop in stop_strings if stop in wanted]
        wanted = wanted[: min(stops, default=None)].replace("\ufffd", "")
        # The server leaves out those special tokens that its parser does not need.
        markers = pattern_for_any(tuple(self._added))
        plain, generated = markers.sub("", wanted), markers.sub("", generated)
        if plain != generated:
            same = common_prefix_length(plain, generated)
            for marker in markers.finditer(wanted):  # Turn that into a position in `wanted`.
                if marker.start() < same:
                    same += len(marker[0])
            before, after = shorten(wanted[:same][-20:]), shorten(wanted[same:][:20])
            what = f'write "{after}"' if after else "end its turn"
            raise ForbiddenReply(
                f"""llama.cpp's grammar does not let a model {what} after "{before}\""""
            )


def _closest_family(learned: Learned, families: FamilyTable) -> Family | None:
    """Prefer one that writes a call with the template's whitespace, which the grammar demands."""

    def calls_as_written(family: Family) -> set[str]:
        call = Call("f", {"a": "b"})
        return {write_reply(family, each, None, "", [call]).strip() for each in family.calls}

    own = calls_as_written(learned.family)
    return fitting_family(learned, sorted(families, key=lambda f: not own & calls_as_written(f)))
