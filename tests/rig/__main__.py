"""Installs every engine ahead of the tests, which otherwise install each when they reach it."""

from tests.rig import engines, gguf_servers

for release in engines.RELEASES:
    engines.environment(release)
engines.sglang()
gguf_servers.programs("llama.cpp")
gguf_servers.programs("ollama")
