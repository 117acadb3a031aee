"""Runs in vLLM's interpreter, whose packages hold the real vocabularies of gpt-oss and Mistral.

`write NAME FOLDER` saves one as a model's tokenizer. `encode FOLDER TEXT...` prints the size of a
Mistral vocabulary and the token IDs of each text.
"""

import base64
import json
import re
import shutil
import sys
from pathlib import Path

import mistral_common
from mistral_common.tokens.tokenizers.mistral import MistralTokenizer
from mistral_common.tokens.tokenizers.tekken import Tekkenizer
from openai_harmony import load_harmony_encoding

MISTRAL_DATA = Path(mistral_common.__file__).parent / "data"
HARMONY_SPECIAL_IDS = range(199998, 200019)


def openai_gptoss(folder):
    from transformers.convert_slow_tokenizer import TikTokenConverter

    harmony, ranks = load_harmony_encoding("HarmonyGptOss"), folder / "ranks.tiktoken"
    with ranks.open("wb") as file:
        for rank in range(HARMONY_SPECIAL_IDS.start):
            data = bytes(harmony._inner.decode_bytes([rank]))
            file.write(b"%s %d\n" % (base64.b64encode(data), rank))
    tokenizer = TikTokenConverter(str(ranks), extra_special_tokens=[]).converted()
    tokenizer.add_special_tokens([harmony.decode([n]) for n in HARMONY_SPECIAL_IDS])
    tokenizer.save(str(folder / "tokenizer.json"))
    ranks.unlink()


def mistral(folder):
    """The newest Tekken that the package has, with the control tokens that version 13 added."""
    tekken = json.loads((MISTRAL_DATA / "tekken_240911.json").read_text())
    names = {each["rank"]: each["token_str"] for each in Tekkenizer.DEPRECATED_SPECIAL_TOKENS}
    names |= enumerate(["[ARGS]", "[CALL_ID]", "[THINK]", "[/THINK]"], 32)
    control_tokens = [
        {"rank": rank, "token_str": names.get(rank, f"<SPECIAL_{rank}>"), "is_control": True}
        for rank in range(tekken["config"]["default_num_special_tokens"])
    ]
    config = tekken["config"] | {"version": "v13"}
    tekken = {"config": config, "vocab": tekken["vocab"], "special_tokens": control_tokens}
    (folder / "tekken.json").write_text(json.dumps(tekken))


def mistral_list(folder):
    """Mistral 7B's SentencePiece vocabulary."""
    model = MISTRAL_DATA / "mistral_instruct_tokenizer_240323.model.v3"
    shutil.copy(model, folder / "tokenizer.model.v3")


def write(name, folder):
    {"openai_gptoss": openai_gptoss, "mistral": mistral, "mistral_list": mistral_list}[name](
        Path(folder)
    )
    if name.startswith("mistral"):  # By this file, vLLM knows to use its `MistralTokenizer`.
        Path(folder, "consolidated.safetensors").touch()


def encode(folder, *texts):
    """Mistral's tokenizers never read a control token out of text, so those are looked up."""
    [file] = [*Path(folder).glob("tekken.json"), *Path(folder).glob("tokenizer.model.*")]
    tokenizer = MistralTokenizer.from_file(file).instruct_tokenizer.tokenizer

    def ids_of(text):
        for n, piece in enumerate(re.split(r"(</s>|\[/?[A-Z_]+])", text)):
            is_control = n % 2
            if is_control:
                yield tokenizer.get_special_token(piece)
            elif piece:
                yield from tokenizer.encode(piece, bos=False, eos=False)

    print(json.dumps([tokenizer.n_words, [list(ids_of(text)) for text in texts]]))


if __name__ == "__main__":
    {"write": write, "encode": encode}[sys.argv[1]](*sys.argv[2:])
