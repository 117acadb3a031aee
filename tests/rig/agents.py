"""Installs two agent frameworks, and has them talk to a scripted model that reads tool results."""

import json
import subprocess
import sys
from functools import cache

from uv import find_uv_bin

from tests.rig.engines import HERE, model, write_model_files
from tests.rig.script import REPLIES, thought
from tests.rig.servers import CACHE

FRAMEWORKS = (
    "pydantic-ai-slim[openai,anthropic]==2.84.0",
    "langchain==1.7.1",
    "langchain-openai==1.8.11",
)
AFTER_RESULTS = {
    "High tide is at 14:05.": [thought("The table has answered.") + "It is at five past two."],
    "The wind is force 3.": [thought("Both are fine.") + "Yes, you can sail tonight."],
}


@cache
def agent_model():
    """The usual scripted model, with replies to what the tools in `agent_clients.py` return."""
    from transformers import AutoTokenizer

    folder, tokenizer = CACHE / "scripted-agent", AutoTokenizer.from_pretrained(model())
    tokenizer.save_pretrained(folder)
    script = {
        question: [tokenizer.encode(reply + tokenizer.eos_token) for reply in replies]
        for question, replies in (REPLIES | AFTER_RESULTS).items()
    }
    write_model_files(folder, len(tokenizer), tokenizer.eos_token, tokenizer.eos_token_id, script)
    return folder


@cache
def _python():
    folder, uv = CACHE / "agent-frameworks", find_uv_bin()
    if not (folder / "bin/python").exists():
        subprocess.run([uv, "venv", "-q", "-p", sys.executable, folder], check=True)
    subprocess.run([uv, "pip", "install", "-q", "-p", folder, *FRAMEWORKS], check=True)
    return folder / "bin/python"


def converse(url, conversations, model_name=None, key="none"):
    """Each conversation is a framework's name, and a list of (question, stop string or None).

    Return the exception that ended each conversation that failed, by its index.
    """
    job = {"url": f"{url}/v1", "key": key, "model": model_name or agent_model().name}
    job["conversations"] = conversations
    command = [_python(), "-P", HERE / "agent_clients.py"]
    printed = subprocess.check_output(command, input=json.dumps(job), text=True)
    return {int(number): error for number, error in json.loads(printed.splitlines()[-1]).items()}
