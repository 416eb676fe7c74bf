"""A loopback relay in front of a test's own PostgreSQL, which counts round trips and can delay or cut them."""

import select
import socket
import threading
import time
from contextlib import suppress


class Relay:
    """A round trip is a wait of the client's: data from the server that follows data from the client."""

    def __init__(self, server, delay=0.0):
        self.round_trips = 0
        self.cut_after = None  # bytes: the next request with them reaches the server, but its answer is lost
        self._target = str(server.folder / ".s.PGSQL.5432")
        self._delay = delay
        self._listener = socket.create_server(("127.0.0.1", 0))

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)  # wakes the accepting thread
        self._listener.close()

    def url(self, database):
        port = self._listener.getsockname()[1]
        return f"postgresql://postgres@127.0.0.1:{port}/{database}?sslmode=disable"

    def count(self, work):
        before = self.round_trips
        work()
        return self.round_trips - before

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=[client], daemon=True).start()

    def _serve(self, client):
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        request = bytearray()  # what the client has sent since the last answer
        with client, socket.socket(socket.AF_UNIX) as server, suppress(OSError):
            server.connect(self._target)
            while ready := select.select([client, server], [], [])[0]:
                source, destination = (client, server) if client in ready else (server, client)
                data = source.recv(1 << 20)
                if not data:
                    return
                if source is client:
                    request += data
                elif request:
                    if self.cut_after and self.cut_after in request:
                        self.cut_after = None
                        return
                    request.clear()
                    self.round_trips += 1
                    time.sleep(self._delay)
                destination.sendall(data)
