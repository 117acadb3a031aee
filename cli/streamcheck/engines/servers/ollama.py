"""Runs Ollama's own parsers: one that a Modelfile names with PARSER, or those of a TEMPLATE.

Ollama runs a model by starting its own executable again. So a private copy is started, and is then
replaced by a script that starts `ollama_runner.py`, which sends the steps' text.
"""

import codecs
import hashlib
import os
import re
import shlex
import shutil
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from streamcheck.engines.servers.process import PrivateServer, find_binary
from streamcheck.engines.servers.scripted_model import write_model
from streamcheck.engines.servers.server_parser import Opening, ServerParser, last_turn
from streamcheck.engines.specs import EngineName
from streamcheck.model.stream import Chunk
from streamcheck.sources.files import read_utf8, user_path
from streamcheck.wire import DIALECTS, Reader, error_message
from streamcheck_parsers.boundary import ParserContext, Step, Token, Unreplayable
from streamcheck_parsers.family_table import FamilyTable
from streamcheck_parsers.names import suggest
from streamcheck_parsers.parser_config import ParserConfig, known_config


class _Builtin(NamedTuple):
    formats: str
    """The spec of the formats that it reads."""
    starts_in_reasoning: bool = False
    """With thinking on, it expects the prompt to have opened the reasoning."""


PARSERS = {
    "qwen3": _Builtin("none+hermes"),
    "qwen3-thinking": _Builtin("qwen3+hermes", True),
    "qwen3-vl-instruct": _Builtin("none+hermes"),
    "qwen3-vl-thinking": _Builtin("qwen3+hermes", True),
    "qwen3-coder": _Builtin("none+qwen3_xml"),
    "qwen3.5": _Builtin("qwen3+qwen3_xml", True),
    "deepseek3": _Builtin("deepseek_v31", True),
    "functiongemma": _Builtin("functiongemma"),
    "gemma4": _Builtin("gemma4"),
    "gemma4-no-thinking": _Builtin("none+gemma4"),
    "glm-4.7": _Builtin("glm47", True),
    "glm-ocr": _Builtin("none+glm47"),
    "harmony": _Builtin("openai_gptoss"),
    "laguna": _Builtin("poolside_v1"),
    "lfm2": _Builtin("none+lfm2"),
    "lfm2-thinking": _Builtin("lfm2", True),
    "ministral": _Builtin("none+mistral"),
    "nemotron-3-nano": _Builtin("nemotron_v3", True),
    "olmo3": _Builtin("none+olmo3"),
    "olmo3-think": _Builtin("olmo3+none", True),
}
"""The parsers of Ollama 0.24.0 whose format is a known family's. Any other can be replayed too."""
_ALWAYS_THINKING = ("qwen3-vl-thinking", "olmo3-think")

_SLOTS = 256
"""After a parser's error Ollama never frees the request's slot, so it is given many."""
_TEMPLATE_IN_MODELFILE = re.compile(r'^TEMPLATE\s+(?:"""(.*?)"""|"(.*?)"$|([^\n]+))', re.M | re.S)
_PARSER_IN_MODELFILE = re.compile(r"^PARSER\s+(\S+)", re.M)
_MODEL = "scripted"
_DONE_REASONS = {"stop": 0, "length": 1}


class OllamaParser(ServerParser):
    def __init__(
        self, server: PrivateServer, name: EngineName, parser: str, families: FamilyTable
    ) -> None:
        if os.name == "nt":
            raise Unreplayable("Ollama's parsers cannot be run on Windows: use WSL")
        self._server, self._binary = server, find_binary(name, "ollama")
        self._parser, self._template = _read_parser(parser)
        self._failures = 0
        self.label = Path(parser).name
        self._start()
        self.version = server.json("/api/version")["version"]
        self._create_model()
        capabilities = server.json("/api/show", {"model": _MODEL})["capabilities"]
        self._can_think, self._can_call = "thinking" in capabilities, "tools" in capabilities
        if self._parser and not (self._can_think or self._can_call):
            raise Unreplayable(
                f"Ollama {self.version} has no parser {self._parser!r}, and there is no such "
                f"Modelfile: {suggest(self._parser, PARSERS)}"
            )
        self.config = self._formats(families)

    def prompt_opens_reasoning(self, context: ParserContext, *, thinks: bool) -> bool | None:
        if builtin := PARSERS.get(self._parser):
            return builtin.starts_in_reasoning and (thinks or self._parser in _ALWAYS_THINKING)
        if self._parser or not self.config.family:
            return None
        body = self._body(context, thinks) | {"_debug_render_only": True}
        prompt = self._server.json("/api/chat", body)["_debug_info"]["rendered_template"]
        return self.config.family.opens_reasoning(prompt)

    def exchange(
        self, context: ParserContext, steps: Sequence[Step], opening: Opening, *, stream: bool
    ) -> Iterator[tuple[int, Chunk]]:
        if self._failures >= _SLOTS - 1 or not self._server.is_running:
            self._start()
        lines = list(_runner_lines(steps if stream else _by_token(context, steps[0]), opening))
        (self._server.folder / "reply").write_bytes(msgspec.json.Encoder().encode_lines(lines))
        # In an unknown format it is not known whether the reply thinks, so the default holds.
        thinks = opening.thinks or not self.config.family
        body = self._body(context, thinks) | {"stream": stream, "logprobs": stream}
        response = self._server.request("/api/chat", body)
        if response.is_client_error:
            raise Unreplayable(f"Ollama refused the request: {error_message(response.content)}")
        reader = Reader("ollama")
        chunks = [*reader.feed(response.content), *reader.finish()]
        if not stream and response.is_success:
            chunks = [DIALECTS["ollama"].decode_reply(response.content)]
        index, has_calls = -1, False
        for chunk in chunks:
            if chunk.error is not None:
                self._failures += 1
                yield min(index + 1, len(steps) - 1), chunk
                return
            if chunk.choices[0].finish_reason and chunk.completion_tokens != len(lines):
                raise Unreplayable(
                    f"Ollama {self.version} runs its models in a way that streamcheck cannot "
                    "script: use a release such as 0.24.0"
                )
            # Each line's logprob has its step's index as the token.
            names = chunk.choices[0].logprobs or ()
            index = int(names[-1].text) if names and stream else len(steps) - 1
            # Ollama's own API finishes a call with "stop", which its chat completions rename.
            has_calls = has_calls or bool(chunk.choices[0].delta.tool_calls)
            is_renamed = has_calls and chunk.choices[0].finish_reason == "stop"
            renamed = (replace(chunk.choices[0], finish_reason="tool_calls"),)
            yield index, replace(chunk, choices=renamed) if is_renamed else chunk

    def _body(self, context: ParserContext, thinks: bool) -> dict[str, Any]:
        return {
            "model": _MODEL,
            "messages": last_turn(context.request),
            "tools": context.request.get("tools") if self._can_call else None,
            "think": thinks and self._can_think,
            "truncate": False,
        }

    def _start(self) -> None:
        folder, self._failures = self._server.folder, 0
        self._server.stop()
        executable = folder / "ollama"
        executable.unlink(missing_ok=True)
        shutil.copy(self._binary, executable)
        # The copy must find the libraries that its binary finds in a folder beside its own.
        libraries = [str(self._binary.parents[1] / "lib"), os.environ.get("LD_LIBRARY_PATH")]
        variables = {
            "OLLAMA_HOST": "127.0.0.1:{port}",
            "OLLAMA_MODELS": str(folder / "models"),
            "OLLAMA_NO_CLOUD": "1",
            "OLLAMA_NUM_PARALLEL": str(_SLOTS),
            "OLLAMA_KEEP_ALIVE": "-1",
            "LD_LIBRARY_PATH": os.pathsep.join(filter(None, libraries)),
        }
        self._server.start([str(executable), "serve"], variables, "/api/version")
        runner = Path(__file__).with_name("ollama_runner.py")
        command = shlex.join([sys.executable, "-I", "-S", str(runner), str(folder / "reply")])
        own_libraries = shlex.quote(os.environ.get("LD_LIBRARY_PATH", ""))
        executable.unlink()
        executable.write_text(f'#!/bin/sh\nLD_LIBRARY_PATH={own_libraries} exec {command} "$@"\n')
        executable.chmod(0o700)

    def _create_model(self) -> None:
        """Ollama reads the file's vocabulary, but never its weights."""
        path, end = self._server.folder / "model.gguf", Token(0, b"</s>", True, True)
        write_model(path, start=end, end=end)
        data = path.read_bytes()
        digest = f"sha256:{hashlib.sha256(data).hexdigest()}"
        self._server.request(f"/api/blobs/{digest}", content=data)
        recipe = {"model": _MODEL, "files": {path.name: digest}, "stream": False}
        self._server.json(
            "/api/create", recipe | {"parser": self._parser, "template": self._template}
        )

    def _formats(self, families: FamilyTable) -> ParserConfig:
        if families.given:
            family = families.given
        elif self._parser:
            builtin = PARSERS.get(self._parser)
            return (builtin and known_config(builtin.formats, families)) or ParserConfig()
        else:
            # A template's parser reads JSON after whatever marker the template has before a call.
            in_template = (
                f
                for f in families
                if f.calls and (marker := f.calls[0].start_with_section.prefix.strip())
                if len(marker) > 2 and marker in self._template
            )
            family = next(in_template, families.fallback)
        calls = family.calls[:1] if self._can_call else ()
        return ParserConfig(family, family.reasoning if self._can_think else (), calls)


def _read_parser(parser: str) -> tuple[str, str]:
    """Return a parser's name and a template, given that name, a Modelfile or a template."""
    if not os.path.isfile(user_path(parser)):  # noqa: PTH113 - pathlib can raise for an odd name.
        return parser, ""
    text = read_utf8(parser).decode(errors="replace").replace("\r\n", "\n")
    template, name = _TEMPLATE_IN_MODELFILE.search(text), _PARSER_IN_MODELFILE.search(text)
    if template or name:
        return name[1] if name else "", "".join(template.groups("")) if template else ""
    if "{{" not in text:
        raise Unreplayable("it has no PARSER or TEMPLATE: save `ollama show --modelfile MODEL`")
    return "", text


def _runner_lines(steps: Sequence[Step], opening: Opening) -> Iterator[dict[str, Any]]:
    to_skip, count = opening.skipped, 1
    for index, step in enumerate(steps):
        texts = [opening.added if index == 0 else "", step.text[to_skip:]]
        to_skip = max(to_skip - len(step.text), 0)
        for text in filter(None, texts):
            count += 1
            yield {"content": text, "logprobs": [{"token": str(index), "logprob": 0}]}
    reason = _DONE_REASONS.get(steps[-1].finish_reason or "", _DONE_REASONS["length"])
    yield {"done": True, "done_reason": reason, "eval_count": count}


def _by_token(context: ParserContext, reply: Step) -> list[Step]:
    """Without streaming, Ollama still gives its parser one token at a time."""
    known = {token.id: token.data or b"" for token in context.vocabulary}
    decoder, texts, rest = codecs.getincrementaldecoder("utf-8")("replace"), [], reply.text
    for token_id in reply.token_ids:
        length = len(decoder.decode(known.get(token_id, b"")))
        texts.append(rest[:length])
        rest = rest[length:]
    return [*(Step((), text) for text in texts), Step((), rest, reply.finish_reason)]
