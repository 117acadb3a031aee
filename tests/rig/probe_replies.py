"""What the scripted models answer to `doctor`'s probes. In a GGUF model, ¦ divides the tokens."""

from streamcheck.doctor import probes


def _thought(text):
    return f"<think>¦\n{text}¦.\n¦</think>¦\n\n¦"


def _call(name, arguments):
    body = f'{{"¦name¦": "get¦_{name}¦", "¦arguments¦": {{"¦{arguments}¦}}}}'
    return f"<tool_call>¦\n{body}\n¦</tool_call>"


def _under_any_grammar(thought, *answers):
    """A grammar may apply from the first token, or from the end of the reasoning."""
    starts = (thought, thought.removesuffix("\n\n¦"), "")
    return [start + answer for start in starts for answer in answers]


_PORTO_AS_JSON = '{"name": "get_weather", "parameters": {"city": "Porto"}}'

# The first reply that the request's grammar allows is the one given.
IN_PIECES = {
    probes.CAPITAL: [_thought("That¦ takes¦ no¦ search") + "The¦ capital¦ is¦ Lisbon."],
    probes.COMPARISON: [_thought("The¦ product¦ makes¦ 51") + "17¦ times¦ 3¦ is¦ larger."],
    probes.COLOUR: ["Green¦ is¦ one¦ of¦ them."],
    probes.FORECAST: [
        _thought("The¦ tool¦ will¦ know") + _call("weather", 'city¦": "¦Lisbon¦", "days¦": 3')
    ],
    probes.TWO_THINGS: [
        _thought("Both¦ can¦ run¦ together")
        + _call("weather", 'city": "¦Oslo"')
        + "¦"
        + '<tool_call>¦\n{"name": "get_time¦", "arguments": {"city": "¦Tokyo"¦}}\n¦</tool_call>'
    ],
    probes.WEATHER: [_thought("The¦ result¦ has¦ come") + "Madrid¦ is¦ sunny,¦ at¦ 24¦ degrees."],
    probes.REMARK: _under_any_grammar(
        _thought("They¦ will¦ want¦ the¦ weather"),
        _call("weather", 'city¦": "¦Porto"'),
        '{"city": "Porto"}',
        _PORTO_AS_JSON,
        f"[{_PORTO_AS_JSON}]",
    ),
    probes.AS_JSON: _under_any_grammar(
        _thought("Only¦ the¦ object¦ is¦ wanted"),
        '{"¦city¦": "¦Tokyo¦", "¦population¦": ¦14000000}',
    ),
    probes.WIDE_TEXT: [_thought("Copy¦ the¦ 🦀¦ too") + "日本語¦ 한국어¦ 🦀🌍¦ café"],
}
PROBE_REPLIES = {
    question: [reply.replace("¦", "") for reply in replies]
    for question, replies in IN_PIECES.items()
}
