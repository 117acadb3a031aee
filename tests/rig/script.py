"""What the rig's model answers, and the tools that it knows."""

import json


def tool(name, description, parameter):
    schema = {
        "type": "object",
        "properties": {parameter: {"type": "string"}},
        "required": [parameter],
    }
    function = {"name": name, "description": description, "parameters": schema}
    return {"type": "function", "function": function}


def call(name, **arguments):
    body = json.dumps({"name": name, "arguments": arguments}, ensure_ascii=False)
    return f"<tool_call>\n{body}\n</tool_call>"


def thought(text):
    return f"<think>\n{text}\n</think>\n\n"


TOOLS = [tool("get_tide", "The next high tide", "port"), tool("get_wind", "The wind", "area")]

SUM = "What is two plus three?"
TIDE = "When is high tide in Brest?"
BOTH = "Can I sail from Vigo tonight?"
HURRY = "Tide for Cork, quickly."
AROUND = "Say what you do, then check Hull."
JAPANESE = "Say good morning in Japanese, with emoji."
PLAIN = "Which river runs through Vienna?"
MENTION = "What ends your reasoning?"
QUOTED = "Note the closing tag for me."
FORCED = "Use a tool for Bergen."
OPENED = "Pick up where the prompt stops."
LONG = "Count to four hundred."

# The first reply that the request's grammar allows is the one given.
REPLIES = {
    SUM: [thought("Start at two and count three more to reach five.") + "Two plus three is five."],
    TIDE: [thought("The tide table will know.") + call("get_tide", port="Brest")],
    BOTH: [
        thought("That depends on both tide and wind.")
        + call("get_tide", port="Vigo")
        + "\n"
        + call("get_wind", area="Biscay")
    ],
    HURRY: [
        "<think>\nThey are in a hurry, so ask at once.</think>" + call("get_tide", port="Cork")
    ],
    AROUND: [
        thought("Words first.")
        + "Checking now.\n"
        + call("get_tide", port="Hull")
        + "\nOne moment."
    ],
    JAPANESE: ["<think>\nUse 日本語, and add a crab 🦀</think>おはよう世界 🌅🦀 bye 👋"],
    PLAIN: ["The Danube runs through Vienna."],
    MENTION: [thought("A question about markup.") + "It ends with `</think>`, and 1 < 2 as ever."],
    QUOTED: [thought("Pass it on as it is.") + call("get_tide", port="a </tool_call> b")],
    FORCED: [
        "<think>\nA tool it is.\n</think>" + answer
        for answer in (
            "\n\n" + call("get_tide", port="Bergen"),
            call("get_tide", port="Bergen"),
            '{"port": "Bergen"}',
            '[{"name": "get_tide", "parameters": {"port": "Bergen"}}]',
        )
    ],
    OPENED: ["The prompt began this thought.\n</think>\n\nAnd here is the answer."],
    LONG: [thought("Just count.") + " ".join(map(str, range(1, 401)))],
    "": [thought("This is not in the script.") + "I have no answer to that."],
}
