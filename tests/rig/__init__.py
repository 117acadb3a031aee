"""Official vLLM wheels serving a scripted model on the CPU. See docs/development.md."""
