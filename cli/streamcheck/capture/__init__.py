"""Records a live stream. Only `capture` imports this package, since it needs httpx."""
