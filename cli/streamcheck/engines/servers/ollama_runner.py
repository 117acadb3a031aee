"""Stands in for `ollama runner`, the process that runs the model. It runs as a script of its own.

Its arguments are a file and then the runner's own. It answers each completion with the lines that
are in that file at the time.
"""

import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

_READY, _LAUNCHED = 0, 2


class _Handler(BaseHTTPRequestHandler):
    status = _LAUNCHED

    def do_GET(self) -> None:
        self._answer(b'{"status": %d, "progress": 1}' % _Handler.status)

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        _Handler.status = _READY
        is_load = self.path == "/load"
        self._answer(b'{"Success": true}' if is_load else Path(sys.argv[1]).read_bytes())

    def log_message(self, format: str, *args: object) -> None:
        pass

    def _answer(self, body: bytes) -> None:
        self.send_response(200)
        self.end_headers()
        self.wfile.write(body)


# Ollama also starts a runner with no model, to look for GPUs. It must find none.
if __name__ == "__main__" and "--model" in sys.argv:
    port = int(sys.argv[sys.argv.index("--port") + 1])
    ThreadingHTTPServer(("127.0.0.1", port), _Handler).serve_forever()
