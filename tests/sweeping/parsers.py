"""Right parsers, into which a test puts a fault."""

REASONING = "scenario:qwen3/reasoning"
CALL = "scenario:qwen3/call"

STREAMING = """\
class P:
    setup = "qwen3+none"

    def __init__(self, added_tokens, request, prompt):
        self.request, self.text, self.sent = request, "</think>" * ("</think>" in prompt), [0, 0]
        self.closer, self.sizes = added_tokens["</think>"], []

    def step(self, text, ids, finished):
        self.text += text
        self.sizes.append(len(ids))
        reasoning, closed, content = self.text.removeprefix("<think>").partition("</think>")
        if not closed and not finished:
            reasoning = reasoning[:-8]
        delta = {"reasoning": reasoning[self.sent[0] :], "content": content[self.sent[1] :]}
        self.sent = [len(reasoning), len(content)]
        # FAULT
        return delta
"""

WITH_CALLS = """\
from streamcheck_parsers.boundary import ParserContext, Step
from streamcheck.families import builtin_families
from streamcheck_parsers.parser_config import parse_config
from streamcheck_parsers.reference.parser import ReferenceDriver
from streamcheck.wire.chat import encode_delta

DRIVER = ReferenceDriver(parse_config("qwen3+hermes", builtin_families()))

class P:
    setup = "qwen3+hermes"

    def __init__(self, request, prompt):
        self.reference = DRIVER.prepare(ParserContext(request, prompt))()

    def step(self, text, ids, finished):
        step = Step(tuple(ids), text, "stop" if finished else None)
        delta = encode_delta(self.reference.step(step))
        # FAULT
        return delta
"""


def write_parser(path, *faults, source=STREAMING):
    """Write the parser with these lines before its `return`, and return its spec."""
    path.parent.mkdir(exist_ok=True)
    path.write_text(source.replace("# FAULT", "\n        ".join(faults)))
    return f"{path}:P"
