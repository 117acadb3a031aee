"""Installs every engine ahead of the tests, which otherwise install each when they reach it."""

from tests.rig import engines, family_models, gguf_servers

for release in engines.RELEASES:
    engines.environment(release)
    engines.small_environment(release)
engines.small_environment(engines.SGLANG, "sglang")
engines.sglang()
for name in family_models.RECIPES:
    family_models.family_model(name)
gguf_servers.programs("llama.cpp")
gguf_servers.programs("ollama")
