import socketserver
import threading

import h11
import pytest


class RawHttpServer(socketserver.ThreadingTCPServer):
    """A server that sends exactly the bytes that `answer` yields, and stores each request.

    If `answer` yields None, the server drops the connection.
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
