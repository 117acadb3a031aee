"""Lets the official GPU wheel run with no GPU and no kernels, since vLLM runs no model itself."""

from pathlib import Path

from vllm.platforms.cpu import CpuPlatform


class ScriptedPlatform(CpuPlatform):
    @classmethod
    def check_and_update_config(cls, vllm_config):
        is_scripted = Path(vllm_config.model_config.model, "replies.json").exists()
        worker = "scripted_worker.ScriptedWorker" if is_scripted else "real_worker.RealWorker"
        vllm_config.parallel_config.worker_cls = worker
        vllm_config.scheduler_config.async_scheduling = False
        cache = vllm_config.cache_config
        cache.enable_prefix_caching = False
        cache.block_size = cache.block_size or 16

    @classmethod
    def import_kernels(cls):
        """The wheel has none for the CPU."""

    @classmethod
    def update_block_size_for_backend(cls, vllm_config):
        """There is no attention backend to ask."""

    @classmethod
    def support_hybrid_kv_cache(cls):
        return False
