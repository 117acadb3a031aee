"""The source code with which an exported test runs each kind of parser.

Each harness defines `deltas(case, steps)`, which yields chat-completions deltas as dicts. The
export fills in each `$name` with a Python literal.
"""

from typing import NamedTuple


class Harness(NamedTuple):
    standard_imports: tuple[str, ...]
    imports: tuple[str, ...]
    source: str


_TOKENIZER_IMPORTS = (
    "from tokenizers import Tokenizer, decoders, models",
    "from transformers import PreTrainedTokenizerFast",
)
_TOKENIZER = '''\
def tokenizer(case):
    """Only the tokens of this reply, at their own IDs, so that nothing is downloaded."""
    vocabulary = {text: token_id for token_id, text in case["tokens"].items()}
    built = Tokenizer(models.WordLevel(vocabulary, unk_token=next(iter(vocabulary))))
    built.decoder = decoders.ByteLevel()
    built.add_tokens(case["markers"])
    built.add_special_tokens(case["special"])
    return PreTrainedTokenizerFast(tokenizer_object=built)


'''

ENGINE_HARNESSES = {
    "vllm": Harness(
        ("import inspect",),
        (
            *_TOKENIZER_IMPORTS,
            "from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest",
            "from vllm.parser import ParserManager",
        ),
        _TOKENIZER
        + """\
def deltas(case, steps):
    request = ChatCompletionRequest(**case["request"])
    parser_class = ParserManager.get_parser(
        reasoning_parser_name=$reasoning, tool_parser_name=$tool, enable_auto_tools=True
    )
    options = request.chat_template_kwargs or {}
    parser = parser_class(tokenizer(case), request.tools, chat_template_kwargs=options)
    takes_finished = "finished" in inspect.signature(parser.parse_delta).parameters
    for count, (token_ids, text) in enumerate(steps, 1):
        finished = {"finished": count == len(steps)} if takes_finished else {}
        if delta := parser.parse_delta(text, token_ids, request, case["prompt_ids"], **finished):
            yield delta.model_dump()
""",
    ),
    "sglang": Harness(
        (),
        (
            "from sglang.srt.entrypoints.openai.protocol import Tool",
            "from sglang.srt.function_call.function_call_parser import FunctionCallParser",
            "from sglang.srt.parser.reasoning_parser import ReasoningParser",
        ),
        """\
def deltas(case, steps, reasoning=$reasoning, tool=$tool):
    tools = [Tool(**each) for each in case["request"].get("tools", [])]
    if reasoning:
        # The request turns thinking on or off, with the switch that this parser names.
        switches = case["request"].get("chat_template_kwargs", {})
        default = ReasoningParser(reasoning).detector.reasoning_default or "explicit_"
        thinks = switches.get(default.removeprefix("explicit_"), "explicit_" not in default)
        if default == "mistral":
            thinks = case["request"].get("reasoning_effort") not in (None, "none")
        options = {"force_reasoning": thinks, "tool_call_parser_active": bool(tool and tools)}
        reasoning = ReasoningParser(reasoning, **options)
    tool = tool and FunctionCallParser(tools, tool)
    for count, (_, text) in enumerate(steps, 1):
        finished = count == len(steps)
        results = [reasoning.parse_stream_chunk(text)] if reasoning else [("", text)]
        results += [reasoning.parse_stream_end()] if reasoning and finished else []
        thought, text = ("".join(result[n] or "" for result in results) for n in (0, 1))
        yield {"reasoning": thought}
        segments = tool.parse_stream_segments(text, finished=finished) if tool else [(text, [])]
        for content, calls in segments:
            yield {"content": content}
            for call in calls:
                function = {"name": call.name, "arguments": call.parameters}
                new_id = call.name and f"call_{count}_{call.tool_index}"  # The server makes it.
                entry = {"index": call.tool_index, "id": new_id, "function": function}
                yield {"tool_calls": [entry]}
""",
    ),
    "hf": Harness(
        ("from contextlib import suppress", "from types import SimpleNamespace"),
        (
            "from transformers.cli.serving import utils",
            "from transformers.utils.chat_parsing import ResponseParser",
        ),
        """\
def deltas(case, steps):
    template = utils.get_response_template(None, SimpleNamespace(model_type=$family))
    parser = ResponseParser(template, prefix=case["prompt"], tools=case["request"].get("tools"))
    events = [event for _, text in steps for event in parser.feed(text)]
    with suppress(ValueError, RuntimeError):  # As `transformers serve` does.
        events += parser.finalize()[1]
    for index, item in enumerate(utils.response_events_to_chunks(events)):
        if isinstance(item, str):
            yield {"content" if type(item) is str else "reasoning": item}
        else:
            function = {"name": item.name, "arguments": item.arguments}
            yield {"tool_calls": [{"index": index, "function": function}]}
""",
    ),
}

USER_CLASS_HARNESS = Harness(
    ("import importlib", "import inspect", "import sys", "from pathlib import Path"),
    (),
    """\
def deltas(case, steps):
    file = Path(__file__).parent / $path
    sys.path.insert(0, str(file.parent))
    parser_class = getattr(importlib.import_module(file.stem), $class_name)
    added = case["markers"] + case["special"]
    offered = {**case, "added_tokens": {t: n for n, t in case["tokens"].items() if t in added}}
    named = inspect.signature(parser_class).parameters
    parser = parser_class(**{name: offered[name] for name in named if name in offered})
    for count, (token_ids, text) in enumerate(steps, 1):
        yield parser.step(text, token_ids, count == len(steps)) or {}
""",
)

ASSEMBLE_REPLY = '''\
def reply(case, steps, **settings):
    """Put the deltas together as a client does. Whitespace beside a marker may go either way."""
    whole, calls, ids = {"reasoning": "", "content": ""}, {}, {}
    for delta in deltas({**case, "request": {**case["request"], **settings}}, steps):
        whole["reasoning"] += delta.get("reasoning") or delta.get("reasoning_content") or ""
        whole["content"] += delta.get("content") or ""
        for part in delta.get("tool_calls") or []:
            call, function = calls.setdefault(part["index"], ["", ""]), part["function"] or {}
            call[0] = function.get("name") or call[0]
            call[1] += function.get("arguments") or ""
            ids.setdefault(part["index"], set()).update(filter(None, [part.get("id")]))
    texts = {key: text.strip() for key, text in whole.items()}
    return {**texts, "calls": [*calls.values()], "ids": [*ids.values()]}
'''
