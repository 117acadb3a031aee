"""Records a live stream. Only `capture` and `proxy` import this package, since it needs httpx."""
