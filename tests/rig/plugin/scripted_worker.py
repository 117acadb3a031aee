"""Stands in for the model: it answers each known question with the tokens of its scripted reply.

The scheduler, detokenizer, stop strings, grammars, parsers and API server are vLLM's own.
"""

import dataclasses
import os
import time

import numpy as np
import torch
from scripted_replies import STEP_SECONDS, replies_to
from vllm.tokenizers import cached_tokenizer_from_config
from vllm.v1.outputs import LogprobsLists, ModelRunnerOutput
from vllm.v1.worker import worker_base


class Speaker:
    """One request's progress through the replies that it may give."""

    def __init__(self, prompt_length, replies, logprobs):
        self.unread = prompt_length
        self.replies = replies
        self.logprobs = logprobs
        self.said = 0

    def next_token(self, mask):
        """Go on with the first reply whose next token the request's grammar allows."""
        options = [reply[min(self.said, len(reply) - 1)] for reply in self.replies]
        allowed = [t for t in options if mask is None or mask[t // 32] >> (t % 32) & 1]
        token = (allowed or options)[0]
        self.replies = [r for r, t in zip(self.replies, options, strict=True) if t == token]
        self.said += 1
        return token


def runner_output(sampled, logprobs=None):
    fields = {
        "req_ids": list(sampled),
        "req_id_to_index": {request: n for n, request in enumerate(sampled)},
        "sampled_token_ids": list(sampled.values()),
        "logprobs": logprobs,
        "prompt_logprobs_dict": {},
        "pooler_output": [None] * len(sampled),
    }
    of_this_release = {field.name for field in dataclasses.fields(ModelRunnerOutput)}
    return ModelRunnerOutput(**{name: fields[name] for name in fields.keys() & of_this_release})


class ScriptedWorker(worker_base.WorkerBase):
    def init_device(self):
        self.device = torch.device("cpu")
        self.speakers = {}

    def load_model(self, **_):
        if os.environ.get("RIG_OUT_OF_MEMORY"):
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 1.00 TiB")
        self.tokenizer = cached_tokenizer_from_config(self.model_config)

    def execute_model(self, scheduled):
        for request in scheduled.finished_req_ids:
            self.speakers.pop(request, None)
        for new in scheduled.scheduled_new_reqs:
            self.speakers[new.req_id] = self.speaker_for(new)
        self.scheduled = scheduled.num_scheduled_tokens
        return None if self.scheduled else runner_output({})

    def speaker_for(self, request):
        prompt = self.tokenizer.decode(request.prompt_token_ids, skip_special_tokens=True)
        replies = replies_to(prompt, self.model_config.model)
        return Speaker(len(request.prompt_token_ids), replies, request.sampling_params.logprobs)

    def sample_tokens(self, grammar):
        masks = {}
        if grammar:
            rows = grammar.grammar_bitmask
            masks = dict(zip(grammar.structured_output_request_ids, rows, strict=False))
        sampled = {}
        for request, count in self.scheduled.items():
            speaker = self.speakers[request]
            speaker.unread -= count
            sampled[request] = (
                [] if speaker.unread > 0 else [speaker.next_token(masks.get(request))]
            )
        time.sleep(STEP_SECONDS)
        return runner_output(sampled, self.logprobs_of(sampled))

    def logprobs_of(self, sampled):
        asked = [n for request in sampled if (n := self.speakers[request].logprobs) is not None]
        if not asked:
            return None
        ids = np.array([(tokens or [0]) * (max(asked) + 1) for tokens in sampled.values()])
        return LogprobsLists(ids, np.zeros(ids.shape, np.float32), np.ones(len(ids), np.int64))

    def get_supported_tasks(self):
        return ("generate",)

    def compile_or_warm_up_model(self):
        return worker_base.CompilationTimes(0.0, 0.0)

    def get_supported_kv_cache_layouts(self):
        return [layout.name for layout in worker_base.get_supported_kv_cache_layouts([])]

    def determine_available_memory(self):
        return 0

    def no_cache(self):
        return {}

    def nothing(self, *args, **kwargs):
        return None

    get_kv_cache_spec = get_kv_cache_layer_configs = no_cache
    initialize_from_config = initialize_cache = reset_encoder_cache = nothing
    take_draft_token_ids = shutdown = nothing
