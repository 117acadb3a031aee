"""The process in which other people's code runs: an engine's parsers, a user's, or a local vLLM."""
