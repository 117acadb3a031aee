"""Installs llama.cpp and Ollama from conda-forge, and serves the scripted GGUF models with them."""

import os
import shutil
import subprocess
from contextlib import contextmanager

from tests.rig.gguf_model import HERE, REPLIES, write_named_model
from tests.rig.servers import CACHE, free_port, running

VERSIONS = {"llama.cpp": "9222", "ollama": "0.24.0"}
OLLAMA_TEMPLATE = (HERE / "ollama_template.txt").read_text()


def programs(package):
    """Each gets a prefix of its own: Ollama aborts if it finds llama.cpp's libraries."""
    version = VERSIONS[package]
    prefix = CACHE / f"{package}-{version}"
    if not (prefix / "ready").exists():
        assert shutil.which("micromamba"), f"micromamba is needed to install {package}"
        shutil.rmtree(prefix, ignore_errors=True)
        options = ["--quiet", "--yes", "--prefix", prefix, "--channel", "conda-forge"]
        subprocess.run(["micromamba", "create", *options, f"{package}={version}=cpu*"], check=True)
        (prefix / "ready").touch()
    return prefix / "bin"


@contextmanager
def serving_llama_cpp(folder, reply, *flags):
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    model = write_named_model(folder, reply)
    command = [programs("llama.cpp") / "llama-server", "--model", model, "--jinja"]
    command += ["--alias", reply, "--threads", "1", "--host", "127.0.0.1", "--port", str(port)]
    with running(f"llama.cpp-{reply}", [*command, *flags], {}, f"{url}/health"):
        yield url


@contextmanager
def serving_ollama(folder, names=tuple(REPLIES)):
    """It has each of these scripted models, by that name."""
    url = f"http://127.0.0.1:{free_port()}"
    command = [programs("ollama") / "ollama", "serve"]
    with running("ollama", command, _ollama_variables(folder, url), url):
        for name in names:
            create_in_ollama(folder, url, name, write_named_model(folder, name))
        yield url


def create_in_ollama(folder, url, name, model, template=OLLAMA_TEMPLATE, settings=""):
    """Create a model from a GGUF file. `settings` are more lines for its Modelfile."""
    parameters = "PARAMETER num_thread 1\nPARAMETER repeat_penalty 1"
    recipe = f'FROM {model}\n{parameters}\nTEMPLATE """{template}"""\n{settings}'
    (folder / "Modelfile").write_text(recipe)
    subprocess.run(
        [programs("ollama") / "ollama", "create", name],
        cwd=folder,
        env=os.environ | _ollama_variables(folder, url),
        capture_output=True,
        check=True,
    )


def _ollama_variables(folder, url):
    return {"HOME": str(folder), "OLLAMA_HOST": url, "OLLAMA_NO_CLOUD": "1"}
