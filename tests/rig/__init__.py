"""Official builds of the engines, serving scripted models on the CPU. See docs/development.md."""
