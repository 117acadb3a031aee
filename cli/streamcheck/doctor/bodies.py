"""Completes a probe's request with a token limit, a temperature and the reasoning switch.

Servers disagree about all three. So a refusal that names one of them changes the `Defaults`, and
the probe is sent again: it would otherwise fail over something that it does not test.
"""

import re
from dataclasses import dataclass, field, replace
from typing import Any

from streamcheck.capture.apis import Api
from streamcheck.doctor.probes import Probe
from streamcheck.doctor.translation import Fields, merged, translated
from streamcheck.model.request import Request
from streamcheck.wire import DIALECTS
from streamcheck_parsers.family import Family

_MIN_TOKEN_LIMIT = 64
_TOO_MANY_TOKENS = re.compile(r"context (length|size|window)|max_model_len|tokens\b.* too large")


@dataclass(frozen=True)
class Defaults:
    api: Api
    token_limit: int
    limit_field: str = "max_tokens"
    is_greedy: bool = True
    """At temperature 0 a reply can be repeated, which the twins and the trials of fixes need."""
    takes_template_kwargs: bool = True
    """If not, reasoning is switched with `reasoning_effort`."""
    family: Family | None = field(default=None, compare=False)

    def body(
        self, probe: Probe, fix: Fields | None = None, limit_in_call: int | None = None
    ) -> Fields:
        """Return the request in the API's own fields. Raise `NoSuchField` if it lacks one."""
        limit = {self.limit_field: limit_in_call or self.token_limit}
        if probe.is_users:
            body = dict(probe.request)
        else:
            greedy = {"temperature": 0} if self.is_greedy else {}
            fields = {**probe.request, **limit, **greedy, **self._switch(probe.thinking)}
            body = translated(fields, self.api)
        body = merged(body, translated(fix or {}, self.api))
        return body if self.limit_in(body) else merged(body, translated(limit, self.api))

    def limit_in(self, body: Fields) -> int | None:
        return Request(DIALECTS[self.api.dialect].as_chat(body)).max_tokens

    def after_refusal(self, why: str) -> "tuple[Defaults, str] | None":
        """Return the defaults that a server's refusal asks for, and what was changed in them."""
        if _TOO_MANY_TOKENS.search(why) and (half := self.token_limit // 2) >= _MIN_TOKEN_LIMIT:
            return replace(self, token_limit=half), f"a limit of {half:,} tokens"
        if "max_completion_tokens" in why and self.api.dialect == "chat":
            return replace(self, limit_field="max_completion_tokens"), "max_completion_tokens"
        if "temperature" in why.lower():
            return replace(self, is_greedy=False), "no temperature"
        if "chat_template_kwargs" in why:
            return replace(self, takes_template_kwargs=False), "reasoning_effort"
        return None

    def _switch(self, thinking: bool | None) -> dict[str, Any]:
        if thinking is None:
            return {}
        if not (self.takes_template_kwargs and self.api.dialect == "chat"):
            return {"reasoning_effort": "low" if thinking else "none"}
        # A template ignores a variable that it does not use, so both usual names are sent.
        kwargs: dict[str, object] = {"enable_thinking": thinking, "thinking": thinking}
        if family := self.family:
            kwargs |= family.thinking_on_kwargs if thinking else family.thinking_off_kwargs
        return {"chat_template_kwargs": kwargs}
