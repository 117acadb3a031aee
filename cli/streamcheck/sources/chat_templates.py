"""Finds a model's chat template and its added tokens: in a file, in a folder or on the Hub."""

import json
import os
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from streamcheck.errors import StreamcheckError
from streamcheck.learning.template import ChatTemplate
from streamcheck.model.wording import shorten
from streamcheck.sources import gguf
from streamcheck.sources.files import STDIN, read_file_bytes, user_path

MAX_TEMPLATE_BYTES = 1 << 20
_MAX_CONFIG_BYTES = 64 << 20
_CONFIG = "tokenizer_config.json"
_TEMPLATE_FILES = ("additional_chat_templates/tool_use.jinja", "chat_template.jinja")
_MODEL_FILES = (_CONFIG, "tokenizer.json", "config.json", "chat_template.json", *_TEMPLATE_FILES)
_FILE_SUFFIXES = (".jinja", ".jinja2", ".j2", ".json", ".toml", ".gguf", ".txt")
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_JSON_START = re.compile(r'\s*(\{\s*["}]|")')

FindFile = Callable[[str], Path | None]
"""Returns one of a model's files by its name, or None if the model has no such file."""


class _AddedToken(msgspec.Struct):
    content: str
    special: bool = False


class _NamedTemplate(msgspec.Struct):
    name: str
    template: str


class _Config(msgspec.Struct):
    """The fields of `tokenizer_config.json`, `chat_template.json` and `tokenizer.json`."""

    chat_template: str | list[_NamedTemplate] | None = None
    bos_token: str | _AddedToken | None = None
    eos_token: str | _AddedToken | None = None
    added_tokens_decoder: dict[str, _AddedToken] | None = None
    added_tokens: list[_AddedToken] | None = None

    @property
    def template(self) -> str:
        if isinstance(self.chat_template, list):
            by_name = {each.name: each.template for each in self.chat_template}
            return by_name.get("tool_use") or by_name.get("default", "")
        return self.chat_template or ""

    @property
    def special_flags(self) -> dict[str, bool] | None:
        tokens = self.added_tokens or (self.added_tokens_decoder or {}).values()
        return {token.content: token.special for token in tokens} or None


def is_hub_name(source: str) -> bool:
    is_file_name = source.lower().endswith(_FILE_SUFFIXES) or os.path.lexists(user_path(source))
    return bool(_HUB_NAME.fullmatch(source)) and not is_file_name


def model_name(source: str) -> str:
    """Return a name for the family of this file, folder or Hub name."""
    path = Path(os.path.abspath(user_path(source)))  # noqa: PTH100 - It must not follow links.
    name = path.parent.name if path.name in _MODEL_FILES else path.name
    name = Path(name).stem if name.lower().endswith(_FILE_SUFFIXES) else name
    return re.sub(r"[^a-z0-9]+", "_", name.lower()).strip("_")[:80] or "learned"


def read_text(source: str) -> str | None:
    """Return the text of a file or of standard input, or None for a folder, GGUF or a Hub name."""
    if source != STDIN and (is_hub_name(source) or os.path.isdir(user_path(source))):  # noqa: PTH112
        return None
    is_file = source != STDIN and os.path.isfile(user_path(source))  # noqa: PTH113
    if is_file and read_file_bytes(source, len(gguf.MAGIC)) == gguf.MAGIC:
        return None
    data = read_file_bytes(source, _MAX_CONFIG_BYTES + 1)
    if len(data) > _MAX_CONFIG_BYTES:
        raise StreamcheckError(f"{source}: larger than the limit of {_MAX_CONFIG_BYTES >> 20} MiB")
    try:
        return data.decode()
    except UnicodeDecodeError as error:
        raise StreamcheckError(f"{source}: it is not UTF-8: save it in that encoding") from error


def open_template(source: str, text: str | None, tokenizer: str | None = None) -> ChatTemplate:
    """`text` is what `read_text` gave. With `tokenizer`, the tokens come from that model."""
    template = _open(source, text)
    if not template.text.strip():
        is_empty = text is not None and not text.strip()
        problem = "it is empty" if is_empty else "it has no chat template"
        raise StreamcheckError(f"{problem}: pass the model's chat_template.jinja")
    if len(template.text) > MAX_TEMPLATE_BYTES:
        raise StreamcheckError(f"a chat template is limited to {MAX_TEMPLATE_BYTES >> 20} MiB")
    if tokenizer is None:
        return template
    tokens = _open(tokenizer, read_text(tokenizer))
    return template if tokens.added_tokens is None else tokens._replace(text=template.text)


def template_of_model(location: str) -> ChatTemplate | None:
    """Return the template that goes with a tokenizer, or None if it cannot be had."""
    path = user_path(location)
    with suppress(StreamcheckError, OSError):
        template = _open(str(path.parent) if path.is_file() else location, None)
        return template if 0 < len(template.text) <= MAX_TEMPLATE_BYTES else None
    return None


def _open(source: str, text: str | None) -> ChatTemplate:
    path = user_path(source)
    if is_hub_name(source):
        return _from_model_files(lambda name: _download(source, name))
    if text is None and not path.is_dir():
        return gguf.read_gguf(path)
    if text is None:
        has_own_files = any((path / name).is_file() for name in _MODEL_FILES)
        if not has_own_files and (weights := sorted(path.glob("*.gguf"))):
            return gguf.read_gguf(weights[0])
        return _from_model_files(_finder_in(path))
    if _JSON_START.match(text) and text.lstrip().startswith("{"):
        config = _parse_config(text.encode(), "it")
        beside = _finder_in(path.parent) if path.name in _MODEL_FILES else lambda _: None
        return _from_model_files(beside, config)
    if _JSON_START.match(text):  # It was copied out of a JSON file, with its quotes and escapes.
        text = _unquoted(text)
    if path.name in _MODEL_FILES:
        return _from_model_files(_finder_in(path.parent))._replace(text=text)
    return ChatTemplate(text)


def _unquoted(text: str) -> str:
    body = re.sub(r'\A\s*"chat_template"\s*:', "", text).strip().removesuffix(",")
    try:
        return str(json.loads(body))
    except ValueError:
        return text


def _finder_in(folder: Path) -> FindFile:
    return lambda name: folder / name if (folder / name).is_file() else None


def _from_model_files(find: FindFile, given: _Config | None = None) -> ChatTemplate:
    """As in transformers, a template in a file of its own outranks the one in the config."""

    def config_in(name: str) -> _Config:
        path = find(name)
        return _parse_config(read_file_bytes(str(path)), name) if path else _Config()

    config = config_in(_CONFIG) if find(_CONFIG) or not given else given
    text = given.template if given else ""
    if not text and (path := next(filter(None, map(find, _TEMPLATE_FILES)), None)):
        text = read_file_bytes(str(path), MAX_TEMPLATE_BYTES + 1).decode(errors="replace")
    text = text or config.template or config_in("chat_template.json").template
    bos, eos = (
        t.content if isinstance(t, _AddedToken) else t for t in (config.bos_token, config.eos_token)
    )
    return ChatTemplate(
        text, bos, eos, config.special_flags or config_in("tokenizer.json").special_flags
    )


def _parse_config(data: bytes, subject: str) -> _Config:
    try:
        value: Any = json.loads(data)  # Unlike msgspec it accepts `Infinity`, which some have.
        return msgspec.convert(value, _Config)
    except (ValueError, RecursionError) as error:
        raise StreamcheckError(f"{subject} is not a tokenizer's JSON: {error}") from error


def _download(model: str, name: str) -> Path | None:
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    from huggingface_hub import errors, hf_hub_download

    try:
        return Path(hf_hub_download(model, name))
    except errors.RemoteEntryNotFoundError:
        return None
    except Exception as error:  # It raises many types, and the user's fix is the same.
        if name != _CONFIG:  # The model was found, so this file may just be absent from the cache.
            return None
        reason = shorten(str(error).strip().partition("\n")[0], 200)
        raise StreamcheckError(f"no such file, and the Hub does not give it: {reason}") from error
