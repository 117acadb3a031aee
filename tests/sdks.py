"""The official clients, each imported when it is first used.

In a new environment their import takes many seconds, which every worker would spend on collection.
"""

from importlib import import_module


class _LazyModule:
    def __init__(self, name):
        self._name = name

    def __getattr__(self, attribute):
        if attribute.startswith("_"):  # pytest looks for marks and fixtures in a module's names.
            raise AttributeError(attribute)
        return getattr(import_module(self._name), attribute)


anthropic, ollama, openai = map(_LazyModule, ("anthropic", "ollama", "openai"))
