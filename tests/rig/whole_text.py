"""Runs in vLLM's interpreter: gives whole replies to its parsers, as its server does unstreamed."""

import pickle
import sys
from pathlib import Path

from streamcheck_parsers.boundary import Unreplayable
from streamcheck_parsers.drivers import vllm_parsers


def parse(names, context, tokens, engine_info):
    driver = vllm_parsers.VllmDriver(names, engine_info)
    try:
        request, _ = driver._request_and_tokenizer(context)
        parser = driver.prepare(context)().traced_object
    except Unreplayable as error:
        return str(error)
    skips_special_tokens = driver.detokenizer(context).skips_special_tokens
    shown = [t for t in tokens[:-1] if not (t.special and skips_special_tokens)]
    parser.set_prompt_token_ids(list(context.prompt_ids))
    reasoning, content, calls = parser.parse(
        b"".join(token.data for token in shown).decode(),
        request,
        enable_auto_tools=True,
        model_output_token_ids=[token.id for token in tokens],
    )
    return reasoning or "", content or "", [(call.name, call.arguments) for call in calls or ()]


if __name__ == "__main__":
    file, engine_info = Path(sys.argv[1]), vllm_parsers.import_engine([])
    file.write_bytes(
        pickle.dumps([parse(*job, engine_info) for job in pickle.loads(file.read_bytes())])
    )
