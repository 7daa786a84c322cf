"""A web server and a forwarding proxy on loopback, which can be made to misbehave."""

import contextlib
import gzip
import http.client
import http.server
import re
import threading
import urllib.parse


class Server(http.server.ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, handler):
        super().__init__(("127.0.0.1", 0), handler)
        self.url, self.requests = f"http://127.0.0.1:{self.server_port}", []
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class WebServer(Server):
    """Serves `folder` with ranges, and gzip for a client that takes it.

    `status_of(path)` may give a status to answer with. Once `stalling` is set, requests wait until the server closes.
    """

    def __init__(self, folder):
        self.folder, self.status_of, self.missing_status, self.retry_after = folder, lambda path: None, 404, None
        self.stalling, self.stalled, self.closing = threading.Event(), threading.Event(), threading.Event()
        super().__init__(_Files)

    def __exit__(self, *_):
        self.closing.set()
        super().__exit__()


class Handler(http.server.BaseHTTPRequestHandler):
    def answer(self, status, headers=(), body=b""):
        with contextlib.suppress(OSError):
            self.send_response(status)
            for name, value in ({"Content-Length": len(body)} | dict(headers)).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else body)

    def log_message(self, *_):
        pass


class _Files(Handler):
    def do_GET(self):
        server, path = self.server, urllib.parse.unquote(urllib.parse.urlsplit(self.path).path)
        server.requests.append((self.command, path, self.headers))
        if server.stalling.is_set():
            server.stalled.set()
            server.closing.wait()
        file = server.folder / path[1:]
        if status := server.status_of(path) or (None if file.is_file() else server.missing_status):
            return self.answer(status, {"Retry-After": server.retry_after} if server.retry_after else {})
        body, headers = file.read_bytes(), {"ETag": f'"{file.stat().st_mtime_ns}"'}
        if "gzip" in self.headers.get("Accept-Encoding", ""):
            body, headers = gzip.compress(body), headers | {"Content-Encoding": "gzip"}
        if not (wanted := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))):
            return self.answer(200, headers, body)
        part = body[(start := int(wanted[1])) : int(wanted[2]) + 1]
        self.answer(206, headers | {"Content-Range": f"bytes {start}-{start + len(part) - 1}/{len(body)}"}, part)

    do_HEAD = do_GET


class ForwardingProxy(Server):
    """An HTTP proxy that passes every request to the one server on loopback at `upstream`.

    It can also stand for that server. `status_of(path)` may give a status to answer with.
    """

    def __init__(self, upstream):
        self.upstream_port = urllib.parse.urlsplit(upstream).port
        self.status_of = lambda path: None
        super().__init__(_Forward)


class _Forward(Handler):
    protocol_version = "HTTP/1.1"  # So that it answers "Expect: 100-continue".

    def do_GET(self):
        self.server.requests.append((self.command, self.path, self.headers))
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if status := self.server.status_of(self.path):
            return self.answer(status)
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.server.upstream_port)) as upstream:
            upstream.request(self.command, re.sub(r"^http://[^/]*", "", self.path), body, dict(self.headers))
            answer = upstream.getresponse()
            self.answer(answer.status, answer.getheaders(), answer.read())

    do_HEAD = do_PUT = do_POST = do_DELETE = do_GET
