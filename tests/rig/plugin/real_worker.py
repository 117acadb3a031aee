"""Runs a real model's weights with transformers, greedily, in place of the scripted replies."""

import inspect

import numpy as np
import torch
from scripted_worker import ScriptedWorker
from transformers import AutoModelForCausalLM


def _empty_cache(model):
    """In transformers 4, which vLLM 0.20.0 has, Granite keeps no cache unless it is given one."""
    cache_class = getattr(inspect.getmodule(type(model)), "HybridMambaAttentionDynamicCache", None)
    return cache_class(model.config, 1, model.dtype) if cache_class else None


class ModelSpeaker:
    def __init__(self, model, prompt_ids, logprobs):
        self.unread = len(prompt_ids)
        self.logprobs = logprobs
        self.model = model
        self.next_input = list(prompt_ids)
        self.cache = _empty_cache(model)
        # With such a cache, the model repeats tokens unless it is told their positions.
        self.needs_positions = self.cache is not None
        self.position = 0

    @torch.no_grad()
    def next_token(self, mask):
        ids = torch.tensor([self.next_input])
        start, self.position = self.position, self.position + len(self.next_input)
        options = {"past_key_values": self.cache, "use_cache": True, "logits_to_keep": 1}
        if self.needs_positions:
            options["cache_position"] = torch.arange(start, self.position)
        result = self.model(ids, **options)
        logits = result.logits[0, -1].numpy()
        if mask is not None:
            allowed = np.unpackbits(np.ascontiguousarray(mask).view(np.uint8), bitorder="little")
            logits = np.where(allowed[: len(logits)], logits, -np.inf)
        self.cache, self.next_input = result.past_key_values, [int(logits.argmax())]
        return self.next_input[0]


class RealWorker(ScriptedWorker):
    def load_model(self, **_):
        self.model = AutoModelForCausalLM.from_pretrained(self.model_config.model).float().eval()

    def speaker_for(self, request):
        return ModelSpeaker(self.model, request.prompt_token_ids, request.sampling_params.logprobs)
