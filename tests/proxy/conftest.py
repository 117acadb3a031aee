import socketserver
import threading
from contextlib import ExitStack

import h11
import httpx
import pytest

from tests.proxying import proxying


class RawHttpServer(socketserver.ThreadingTCPServer):
    """A server that sends exactly the bytes that `answer` yields, and stores each request.

    If `answer` yields None, the server drops the connection. The proxy's own questions about the
    server get a 404, and are not stored.
    """

    daemon_threads = True
    request_queue_size = 200

    def __init__(self):
        super().__init__(("127.0.0.1", 0), None)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.answer = lambda request, body: [b"HTTP/1.1 204 No Content\r\n\r\n"]
        self.requests = []
        self.hung_up = threading.Event()
        """Set when the proxy closes a connection."""

    def finish_request(self, connection, _):
        while True:
            reader, body = h11.Connection(h11.SERVER), b""
            while not isinstance(event := reader.next_event(), h11.EndOfMessage):
                if event is h11.NEED_DATA:
                    if not (data := connection.recv(1 << 20)):
                        self.hung_up.set()
                        return
                    reader.receive_data(data)
                elif isinstance(event, h11.Request):
                    request = event
                else:
                    body += event.data
            if request.target.partition(b"?")[0].endswith((b"/models", b"/version")):
                connection.sendall(b"HTTP/1.1 404 Not Found\r\nConnection: close\r\n\r\n")
                return
            self.requests.append((request, body))
            for piece in self.answer(request, body):
                if piece is None:
                    return
                connection.sendall(piece)


@pytest.fixture
def upstream():
    with RawHttpServer() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def start(upstream, tmp_path):
    with ExitStack() as stack:
        yield lambda *flags, url=upstream.url, **settings: stack.enter_context(
            proxying(url, tmp_path / "streams", *flags, **settings)
        )


@pytest.fixture
def client():
    with httpx.Client(verify=False, timeout=30, limits=httpx.Limits(max_connections=None)) as made:
        yield made
