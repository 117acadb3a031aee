"""A reasoning parser with a classic fault: it switches on the token ID, not on the text."""


class MyParser:
    setup = "qwen3+none"

    def __init__(self, added_tokens: dict[str, int]) -> None:
        self.closer = added_tokens["</think>"]
        self.channel = "reasoning"

    def step(self, text: str, token_ids: list[int], finished: bool) -> dict[str, str]:
        if self.closer in token_ids:
            self.channel = "content"
        return {self.channel: text.replace("<think>", "").replace("</think>", "")}
