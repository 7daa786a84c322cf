"""A proxy on loopback in front of an S3 server on loopback. It counts requests, and delays or spoils them."""

import contextlib
import fcntl
import math
import os
import re
import socket
import socketserver
import threading

_REQUEST = re.compile(rb"(GET|HEAD|PUT|POST|DELETE) (\S+) HTTP/1")
_BUSY = b"HTTP/1.1 503 Slow Down\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"
_PIPE_BYTES = 1 << 20


class Proxy(socketserver.ThreadingTCPServer):
    """`faults` are taken one for each request of `spoiled_methods`: "busy", "cut" (in its answer), "stall" or None.

    Requests are no longer delayed once `enough_in_flight` have been there at once.
    """

    daemon_threads = True
    spoiled_methods = frozenset({"GET"})
    request_queue_size = 128
    enough_in_flight = math.inf

    def __init__(self, upstream: str, delay_seconds: float = 0) -> None:
        super().__init__(("127.0.0.1", 0), _Connection)
        self.upstream_port, self.delay_seconds = int(upstream.rpartition(":")[2]), delay_seconds
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.lock, self.faults = threading.Lock(), []
        self.has_enough = threading.Event()
        self.reset()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def reset(self) -> None:
        self.requests, self.answered_bytes, self.in_flight, self.most_in_flight = [], 0, 0, 0

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()


class _Connection(socketserver.BaseRequestHandler):
    def handle(self) -> None:
        proxy, client = self.server, self.request
        self.cut, fault = False, None
        with socket.create_connection(("127.0.0.1", proxy.upstream_port)) as upstream, contextlib.suppress(OSError):
            for each in (client, upstream):
                each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            answering = threading.Thread(target=self._answer, args=(upstream,), daemon=True)
            answering.start()
            while data := client.recv(1 << 20):
                fault = self._begin(*request.groups()) if (request := _REQUEST.match(data)) else fault
                self.cut = self.cut or fault == "cut"
                if fault == "busy" and request:
                    client.sendall(_BUSY)
                elif fault not in ("busy", "stall"):
                    upstream.sendall(data)
            upstream.shutdown(socket.SHUT_RDWR)
            answering.join()

    def _begin(self, method: bytes, path: bytes) -> str | None:
        proxy = self.server
        with proxy.lock:
            proxy.requests.append((method.decode(), path.decode()))
            proxy.in_flight += 1
            proxy.most_in_flight = max(proxy.most_in_flight, proxy.in_flight)
            fault = proxy.faults.pop(0) if proxy.faults and method.decode() in proxy.spoiled_methods else None
            if proxy.in_flight >= proxy.enough_in_flight:
                proxy.has_enough.set()
        proxy.has_enough.wait(proxy.delay_seconds)
        with proxy.lock:
            proxy.in_flight -= 1
        return fault

    def _answer(self, upstream: socket.socket) -> None:
        with contextlib.suppress(OSError):
            for size in self._copies(upstream):
                with self.server.lock:
                    self.server.answered_bytes += size
            self.request.shutdown(socket.SHUT_RDWR)

    def _copies(self, upstream: socket.socket):
        """Inside the kernel where it can, so that the proxy takes little of the cores that are being measured."""
        read, write = os.pipe()
        try:
            if hasattr(os, "splice"):
                fcntl.fcntl(write, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
            while upstream.recv(1, socket.MSG_PEEK):
                if self.cut:
                    self.request.sendall(upstream.recv(600, socket.MSG_WAITALL))
                    return
                if hasattr(os, "splice"):
                    size = left = os.splice(upstream.fileno(), write, _PIPE_BYTES)
                    while left:
                        left -= os.splice(read, self.request.fileno(), left)
                else:
                    size = len(data := upstream.recv(1 << 20))
                    self.request.sendall(data)
                yield size
        finally:
            os.close(read)
            os.close(write)
