"""Starts SGLang's server with a scripted model in place of its scheduler. It takes SGLang's flags.

Only the choice of the next token is ours. SGLang's own code decides when a reply stops and when a
step is sent, and the detokenizer, the parsers and the API server are SGLang's too.
"""

import multiprocessing
import sys
import time

import zmq
from scripted_replies import STEP_SECONDS, replies_to
from sglang.srt.entrypoints.http_server import launch_server
from sglang.srt.hf_transformers import get_tokenizer
from sglang.srt.managers import io_struct
from sglang.srt.managers.req import Req
from sglang.srt.managers.scheduler_components import output_streamer
from sglang.srt.server_args import prepare_server_args
from sglang.srt.speculative.spec_info import SpeculativeAlgorithm
from sglang.srt.utils.network import get_zmq_socket

LIMITS = {"max_total_num_tokens": 4096, "max_req_len": 4095, "max_req_input_len": 4000}


def run_scheduler(args, ports, *others, **named):
    context = zmq.Context()
    requests = get_zmq_socket(context, zmq.PULL, ports.scheduler_input_ipc_name, False)
    detokenizer = get_zmq_socket(context, zmq.PUSH, ports.detokenizer_ipc_name, False)
    api_server = get_zmq_socket(context, zmq.PUSH, ports.tokenizer_ipc_name, False)
    tokenizer = get_tokenizer(args.model_path)
    [parent] = [each for each in (*others, *named.values()) if hasattr(each, "send")]
    parent.send({"status": "ready", "startup_time": None, **LIMITS})
    while True:
        received = io_struct.sock_recv(requests)
        if isinstance(received, io_struct.TokenizedGenerateReqInput):
            for output in generate(received, tokenizer, args):
                io_struct.sock_send(detokenizer, output)
        elif isinstance(received, io_struct.GetInternalStateReq):  # For `/server_info`.
            io_struct.sock_send(api_server, io_struct.GetInternalStateReqOutput(internal_state={}))


def generate(received, tokenizer, args):
    sampling = received.sampling_params
    sampling.max_new_tokens = sampling.max_new_tokens or LIMITS["max_req_len"]
    reply = replies_to(tokenizer.decode(list(received.input_ids)), args.model_path)[0]
    request = Req(
        received.rid,
        received.input_text,
        received.input_ids,
        sampling,
        stream=received.stream,
        eos_token_ids={reply[-1]},
    )
    request.tokenizer = tokenizer
    while not request.finished():
        request.output_ids.append(reply[len(request.output_ids)])
        request.update_finish_state()
        if output := output_of_step(request, args.stream_interval):
            yield output
        time.sleep(STEP_SECONDS)


def output_of_step(request, stream_interval):
    """Return what SGLang sends its detokenizer now, or None if it delays the step."""
    batch = output_streamer._GenerationStreamAccumulator(
        return_logprob=False,
        return_hidden_states=False,
        return_routed_experts=False,
        return_indexer_topk=False,
        spec_algorithm=SpeculativeAlgorithm.NONE,
        disaggregation_mode=output_streamer.DisaggregationMode.NULL,
        default_stream_interval=stream_interval,
        default_force_stream_interval=output_streamer.DEFAULT_FORCE_STREAM_INTERVAL,
        build_request_stats=request_stats,
        is_request_level_customized_info_key=lambda key: False,
        current_weight_version="default",
        output_sink=output_streamer.OutputSink.DETOKENIZER,
    )
    batch.accept(req=request)
    return batch.to_payload(dp_rank=0, is_idle_batch=False)


def request_stats(request):
    unused = ("cached_tokens", "retraction_count", "image_tokens", "audio_tokens", "video_tokens")
    return io_struct.RequestOutputStats(
        prompt_tokens=len(request.origin_input_ids),
        cached_tokens_details=None,
        time_stats=None,
        **dict.fromkeys(unused, 0),
    )


if __name__ == "__main__":
    # SGLang asks for "spawn", with which each of its processes would import it again.
    multiprocessing.set_start_method("fork")
    multiprocessing.set_start_method = lambda *_, **__: None
    launch_server(prepare_server_args(sys.argv[1:]), run_scheduler_process_func=run_scheduler)
