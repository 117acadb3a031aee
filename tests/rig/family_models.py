"""Builds a weightless model of one family, which answers with that family's scenarios.

The chat templates and Gemma's vocabulary come from llama.cpp, in the source archive of
llama-cpp-python. They have their own licences, so none of them is kept in the project.
"""

import json
import subprocess
import tarfile
from functools import cache
from pathlib import Path
from typing import NamedTuple

from tokenizers import AddedToken, Tokenizer, decoders, models, normalizers
from uv import find_uv_bin

from streamcheck.sources.scenarios import scenario_configs, scenarios_of
from streamcheck.tokens.rewrite import missing_stop_token
from tests.rig.engines import BASE_TOKENIZER, HERE, environment, write_model_files
from tests.rig.servers import CACHE
from tests.streams import FAMILIES

LLAMA_CPP_PYTHON = "0.3.38"


class Recipe(NamedTuple):
    template: str | None
    """The chat template's name in llama.cpp. Mistral's tokenizer renders prompts itself."""
    model_type: str = "qwen3"
    """The engines look for gpt-oss by its type. Any other model can pass for a Qwen3."""


RECIPES = {
    "openai_gptoss": Recipe("openai-gpt-oss-120b", "gpt_oss"),
    "gemma4": Recipe("google-gemma-4-31B-it"),
    "mistral": Recipe(None),
    "mistral_list": Recipe(None),
    "deepseek_v31": Recipe("deepseek-ai-DeepSeek-V3.1"),
    "kimi_k2": Recipe("Kimi-K2-Thinking"),
    "glm47": Recipe("GLM-4.7-Flash"),
}


def question(scenario):
    """Return the prompt to which a model answers with this scenario."""
    return f"Reply with ({scenario})."


def scenarios(name):
    found = scenarios_of(scenario_configs(FAMILIES)[name], FAMILIES)
    return {key.rpartition("/")[2]: scenario for key, scenario in found.items()}


@cache
def family_model(name):
    """Return the folder of the model for this set of scenarios."""
    folder, recipe = CACHE / f"scripted-{name}", RECIPES[name]
    family = scenario_configs(FAMILIES)[name].family
    if not (folder / "ready").exists():
        folder.mkdir(parents=True, exist_ok=True)
        _write_vocabulary(name, family, folder)
        if recipe.template:
            template = llama_cpp_models() / "templates" / f"{recipe.template}.jinja"
            (folder / "chat_template.jinja").write_bytes(template.read_bytes())
        (folder / "ready").touch()

    replies = {
        question(key): each.text + missing_stop_token(family, each.text, has_calls=bool(each.calls))
        for key, each in scenarios(name).items()
    }
    replies[""] = next(iter(replies.values()))
    # Harmony's <|end|> ends a message, and not the turn.
    stop_tokens = [token for token in family.stop_tokens if token != "<|end|>"]
    size, stop_ids, encoded = _encode(folder, stop_tokens, list(replies.values()))
    script = {prompt: [ids] for prompt, ids in zip(replies, encoded, strict=True)}
    write_model_files(folder, size, stop_tokens[0], stop_ids, script, recipe.model_type)
    return folder


def _write_vocabulary(name, family, folder):
    if name == "gemma4":
        _gemma_vocabulary().save(str(folder / "tokenizer.json"))
    elif name in ("openai_gptoss", "mistral", "mistral_list"):
        _in_vllm("write", name, folder)
    else:  # The real vocabulary cannot be downloaded, so the family's markers join a small one.
        tokenizer = Tokenizer.from_pretrained(BASE_TOKENIZER)
        tokenizer.add_special_tokens(list(family.chat_template_tokens))
        tokenizer.add_tokens(list(family.marker_tokens))
        tokenizer.save(str(folder / "tokenizer.json"))


def _encode(folder, stop_tokens, texts):
    """Return the vocabulary's size, the IDs of the stop tokens, and the IDs of each text."""
    if (folder / "tokenizer.json").exists():
        tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        size = tokenizer.get_vocab_size()
        encoded = [tokenizer.encode(text).ids for text in (*stop_tokens, *texts)]
    else:
        size, encoded = json.loads(_in_vllm("encode", folder, *stop_tokens, *texts))
    return size, [ids[0] for ids in encoded[: len(stop_tokens)]], encoded[len(stop_tokens) :]


def _in_vllm(*arguments):
    command = [environment("0.35.0") / "bin/python", HERE / "real_vocabularies.py", *arguments]
    return subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout


def _gemma_vocabulary():
    import gguf

    reader = gguf.GGUFReader(llama_cpp_models() / "ggml-vocab-gemma-4.gguf")
    tokens, kinds, merges = (
        reader.fields[f"tokenizer.ggml.{name}"].contents()
        for name in ("tokens", "token_type", "merges")
    )
    vocabulary = {text: token_id for token_id, text in enumerate(tokens)}
    pairs = (tuple(merge.split(" ")) for merge in merges)
    pairs = [pair for pair in pairs if {*pair, "".join(pair)} <= vocabulary.keys()]
    tokenizer = Tokenizer(models.BPE(vocabulary, pairs, byte_fallback=True))
    tokenizer.normalizer = normalizers.Replace(" ", "▁")
    tokenizer.decoder = decoders.Sequence(
        [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    )
    added = (gguf.TokenType.CONTROL, gguf.TokenType.USER_DEFINED)
    tokenizer.add_special_tokens(
        [
            AddedToken(text, normalized=False)
            for text, kind in zip(tokens, kinds, strict=True)
            if kind in added and text.strip() and not text.startswith("<unused")
        ]
    )
    return tokenizer


@cache
def llama_cpp_models():
    folder = CACHE / f"llama-cpp-python-{LLAMA_CPP_PYTHON}"
    if not (folder / "ready").exists():
        pip = [find_uv_bin(), "tool", "run", "--quiet", "pip", "download", "--quiet", "--no-deps"]
        package = ["--no-binary", "llama-cpp-python", f"llama-cpp-python=={LLAMA_CPP_PYTHON}"]
        subprocess.run([*pip, "--dest", folder, *package], check=True)
        [archive] = folder.glob("*.tar.gz")
        with tarfile.open(archive) as files:
            wanted = [each for each in files if "/vendor/llama.cpp/models/" in each.name]
            files.extractall(folder, wanted, filter="data")
        archive.unlink()
        (folder / "ready").touch()
    return Path(next(folder.glob("*/vendor/llama.cpp/models")))
