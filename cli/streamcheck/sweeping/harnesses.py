"""The source code with which an exported test runs each kind of parser.

Each harness defines `stream(request, prompt, steps)`, which yields chat-completions deltas as
dicts. A step there is `(text, token_ids)`. If the engine has a non-streaming path, `whole` does the
same for one step that holds the whole reply. The export fills in each `$name` with Python source.
The lines fit vLLM's limit of 88 columns.
"""

from typing import NamedTuple


class Harness(NamedTuple):
    imports: tuple[str, ...]
    stream: str
    whole: str | None = None
    header: str = ""
    """What the engine's own test files start with."""


STAND_IN_IMPORTS = (
    "from functools import cache",
    "from tokenizers import Tokenizer, decoders, models, pre_tokenizers",
    "from transformers import PreTrainedTokenizerFast",
    "from transformers.convert_slow_tokenizer import bytes_to_unicode",
)
STAND_IN_TOKENIZER = '''\
@cache
def load_tokenizer():
    """It has only the tokens of these tests, so that nothing is downloaded."""
    letters, vocabulary = bytes_to_unicode(), {}
    for token, token_id in TOKEN_IDS.items():
        data = token if isinstance(token, bytes) else token.encode()
        is_added = token in [*MARKERS, *SPECIAL_TOKENS]
        vocabulary[token if is_added else "".join(map(letters.get, data))] = token_id
    for unused_id, entry in enumerate(letters.values(), max(TOKEN_IDS.values()) + 1):
        vocabulary.setdefault(entry, unused_id)
    model = models.WordPiece(vocabulary, unk_token="?", continuing_subword_prefix="")
    built = Tokenizer(model)
    built.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    built.decoder = decoders.ByteLevel()
    built.add_tokens(MARKERS)
    built.add_special_tokens(SPECIAL_TOKENS)
    return PreTrainedTokenizerFast(tokenizer_object=built)
'''
REAL_IMPORTS = ("from functools import cache", "from vllm.tokenizers import get_tokenizer")
REAL_TOKENIZER = """\
@cache
def load_tokenizer():
    return get_tokenizer($tokenizer)
"""

_VLLM = Harness(
    (
        "import inspect",
        "from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest",
        "from vllm.parser import ParserManager",
    ),
    """\
def make_parser(fields):
    messages = [{"role": "user", "content": "Hi"}]
    request = ChatCompletionRequest(model="test-model", messages=messages, **fields)
    parser_cls = ParserManager.get_parser(
        reasoning_parser_name=$reasoning,
        tool_parser_name=$tool,
        enable_auto_tools=True,$more_arguments
    )
    kwargs = request.build_chat_params(None, "auto").chat_template_kwargs
    parser = parser_cls(load_tokenizer(), request.tools, chat_template_kwargs=kwargs)
    return parser, request


def stream(request, prompt, steps):
    parser, request = make_parser(request)
    prompt_ids = [TOKEN_IDS[token] for token in prompt]
    takes_finished = "finished" in inspect.signature(parser.parse_delta).parameters
    for count, (text, token_ids) in enumerate(steps, 1):
        finished = {"finished": count == len(steps)} if takes_finished else {}
        delta = parser.parse_delta(text, token_ids, request, prompt_ids, **finished)
        yield delta.model_dump() if delta else {}
""",
    """\
def whole(request, prompt, steps):
    parser, request = make_parser(request)
    [(text, token_ids)] = steps
    if hasattr(parser, "set_prompt_token_ids"):
        parser.set_prompt_token_ids([TOKEN_IDS[token] for token in prompt])
    if hasattr(parser, "parse"):
        ids = {"model_output_token_ids": token_ids}
        if not ids.keys() <= inspect.signature(parser.parse).parameters.keys():
            ids = {}
        reasoning, text, calls = parser.parse(text, request, True, **ids)
    else:  # In earlier releases, the server calls each of the two parsers itself.
        reasoning, text = parser.extract_reasoning(text, request)
        found = parser.extract_tool_calls(text or "", request)
        text = found.content if found.tools_called else text
        calls = [call.function for call in found.tool_calls]
    yield {"reasoning": reasoning, "content": text}
    for index, call in enumerate(calls or []):
        yield {"tool_calls": [{"index": index, "function": call.model_dump()}]}
""",
    "# SPDX-License-Identifier: Apache-2.0\n"
    "# SPDX-FileCopyrightText: Copyright contributors to the vLLM project\n",
)

_SGLANG = Harness(
    (
        "import uuid",
        "from sglang.srt.entrypoints.openai.protocol import Tool",
        "from sglang.srt.function_call.function_call_parser import FunctionCallParser",
        "from sglang.srt.parser.reasoning_parser import ReasoningParser",
    ),
    """\
def make_parsers(request, reasoning=$reasoning, tool=$tool, **options):
    tools = [Tool(**each) for each in request.get("tools", [])]
    if reasoning:
        # The request turns thinking on or off, with the switch that this parser names.
        switches = request.get("chat_template_kwargs", {})
        default = ReasoningParser(reasoning).detector.reasoning_default or "explicit_"
        switch = default.removeprefix("explicit_")
        thinks = switches.get(switch, switch == default)
        if default == "mistral":
            thinks = request.get("reasoning_effort") not in (None, "none")
        options["tool_call_parser_active"] = bool(tool and tools)
        reasoning = ReasoningParser(reasoning, force_reasoning=thinks, **options)
    return reasoning, FunctionCallParser(tools, tool) if tool and tools else None


def as_delta(call, index):
    function = {"name": call.name, "arguments": call.parameters}
    new_id = call.name and uuid.uuid4().hex  # The server makes it.
    return {"tool_calls": [{"index": index, "id": new_id, "function": function}]}


def stream(request, prompt, steps):
    reasoning, tool = make_parsers(request)
    for count, (text, _) in enumerate(steps, 1):
        finished = count == len(steps)
        results = [reasoning.parse_stream_chunk(text)] if reasoning else [("", text)]
        results += [reasoning.parse_stream_end()] if reasoning and finished else []
        thought, text = ("".join(each[n] or "" for each in results) for n in (0, 1))
        yield {"reasoning": thought}
        segments = [(text, [])]
        if tool:
            segments = tool.parse_stream_segments(text, finished=finished)
        for content, calls in segments:
            yield {"content": content}
            yield from (as_delta(call, call.tool_index) for call in calls)
""",
    """\
def whole(request, prompt, steps):
    reasoning, tool = make_parsers(request, stream_reasoning=False)
    [(text, _)], thought, calls = steps, "", []
    if reasoning:
        thought, text = reasoning.parse_non_stream(text)
    if tool and tool.has_tool_call(text or ""):
        text, calls = tool.parse_non_stream(text)
    yield {"reasoning": thought, "content": text}
    yield from (as_delta(call, index) for index, call in enumerate(calls))
""",
)

_TRANSFORMERS = Harness(
    (
        "from contextlib import suppress",
        "from types import SimpleNamespace",
        "from transformers.cli.serving import utils",
        "from transformers.utils.chat_parsing import ResponseParser",
    ),
    """\
def stream(request, prompt, steps):
    template = utils.get_response_template(None, SimpleNamespace(model_type=$family))
    parser = ResponseParser(template, prefix=decode(prompt), tools=request.get("tools"))
    events = [event for text, _ in steps for event in parser.feed(text)]
    with suppress(ValueError, RuntimeError):  # As `transformers serve` does.
        events += parser.finalize()[1]
    for index, item in enumerate(utils.response_events_to_chunks(events)):
        if isinstance(item, str):
            yield {"content" if type(item) is str else "reasoning": item}
        else:
            function = {"name": item.name, "arguments": item.arguments}
            yield {"tool_calls": [{"index": index, "function": function}]}
""",
)

ENGINE_HARNESSES = {"vllm": _VLLM, "sglang": _SGLANG, "hf": _TRANSFORMERS}

USER_CLASS_HARNESS = Harness(
    ("import inspect", "import runpy", "import sys", "from pathlib import Path"),
    """\
def make_parser(request, prompt):
    file = Path(__file__).parent / $path
    sys.path.append(str(file.parent))
    parser_class = runpy.run_path(str(file))[$class_name]
    offered = {
        "request": {"messages": [{"role": "user", "content": "Hi"}], **request},
        "prompt": decode(prompt),
        "prompt_ids": [TOKEN_IDS[token] for token in prompt],
        "added_tokens": {each: TOKEN_IDS[each] for each in [*MARKERS, *SPECIAL_TOKENS]},
    }
    named = inspect.signature(parser_class).parameters
    return parser_class(**{name: offered[name] for name in named if name in offered})


def stream(request, prompt, steps):
    parser = make_parser(request, prompt)
    for count, (text, token_ids) in enumerate(steps, 1):
        yield parser.step(text, token_ids, count == len(steps)) or {}
""",
    """\
def whole(request, prompt, steps):
    message = make_parser(request, prompt).parse_whole(*steps[0]) or {}
    calls = enumerate(message.get("tool_calls") or [])
    yield {**message, "tool_calls": [{**call, "index": n} for n, call in calls]}
""",
)

DECODE = """\
def decode(tokens):
    data = (token if isinstance(token, bytes) else token.encode() for token in tokens)
    return b"".join(data).decode(errors="replace")
"""

PARSE = '''\
def parse(steps, prompt=(), path=stream, **request):
    """Run the parser, and put its deltas together as a client does.

    A step is a token, or else (delta_text, token, ...) if that is not just its text.
    """
    steps = [(step, step) if isinstance(step, str) else step for step in steps]
    steps = [(text, [TOKEN_IDS[each] for each in tokens]) for text, *tokens in steps]
    reasoning, content, calls, ids = "", "", {}, {}
    for delta in path(request, prompt, steps):
        reasoning += delta.get("reasoning") or delta.get("reasoning_content") or ""
        content += delta.get("content") or ""
        for part in delta.get("tool_calls") or []:
            index, function = part.get("index"), part["function"] or {}
            call = calls.setdefault(index, ["", ""])
            call[0] = function.get("name") or call[0]
            call[1] += function.get("arguments") or ""
            ids.setdefault(index, set()).update(filter(None, [part.get("id")]))
    for call in calls.values():
        with suppress(ValueError):  # Arguments that are not JSON stay text.
            call[1] = json.loads(call[1])
    return {
        "reasoning": reasoning.strip(),
        "content": content.strip(),
        "tool_calls": [tuple(call) for call in calls.values()],
        "ids": list(ids.values()),
    }
'''
PARSE_IMPORTS = ("import json", "from contextlib import suppress", "import pytest")

PIECES = '''\
class Pieces(list):
    """Equals these texts in order. The markup between them may leave any whitespace."""

    def __eq__(self, text):
        return bool(re.fullmatch(r"\\s*".join(map(re.escape, self)), text))
'''

TEST_BODIES = {
    "reasoning": 'assert parse(**reply)["reasoning"] == expected',
    "content": 'assert parse(**reply)["content"] == expected',
    "tool_calls": 'assert parse(**reply)["tool_calls"] == expected',
    "calls_before_the_limit": 'assert parse(**reply)["tool_calls"][: len(expected)] == expected',
    "call_ids": """message = parse(**reply)
    assert all(name for name, _ in message["tool_calls"])
    assert [len(ids) for ids in message["ids"]] == [1] * expected
    assert len(set().union(*message["ids"])) == expected""",
    "nothing_vanishes": """sent = str(parse(**reply))
    assert [word for word in expected if word in sent] == expected""",
    "does_not_raise": "parse(**reply)",
}
"""By the name of its test. Each asserts one part, so that fixing one fault is enough to pass it."""
