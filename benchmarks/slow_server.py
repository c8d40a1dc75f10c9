"""A web server on loopback that delays each request, as an object store does, and counts them."""

import json
import os
import subprocess
import sys
import threading
import time
import urllib.request
from contextlib import contextmanager, suppress
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer


class Handler(SimpleHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError):  # a client may leave at any time
            super().handle()

    def do_GET(self):
        if self.path == "/?log":
            log, self.server.log = self.server.log, []
            return self.answer(200, json.dumps(log).encode())
        time.sleep(self.server.delay)
        path = self.translate_path(self.path)
        if not os.path.isfile(path):
            self.server.log.append((self.command, self.path, 0))
            return self.answer(404, b"")
        stat, asked = os.stat(path), self.headers.get("Range")
        first, last = (asked or "bytes=0-").removeprefix("bytes=").split("-")
        start = int(first) if first else max(stat.st_size - int(last), 0)
        stop = min(int(last) + 1, stat.st_size) if first and last else stat.st_size
        n_sent = stop - start if self.command == "GET" else 0
        self.server.log.append((self.command, self.path, n_sent))
        self.send_response(206 if asked else 200)
        if asked:
            self.send_header("Content-Range", f"bytes {start}-{stop - 1}/{stat.st_size}")
        self.send_header("Content-Length", stop - start)
        self.send_header("ETag", f'"{stat.st_mtime_ns}"')
        self.end_headers()
        with open(path, "rb") as file:
            return n_sent and self.connection.sendfile(file, start, n_sent)

    do_HEAD = do_GET

    def answer(self, status, body):
        self.send_response(status)
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 256


@contextmanager
def slow_server(folder, delay=0.05):
    """Serves `folder` from a process of its own, and gives its URL."""
    command = [sys.executable, __file__, str(folder), str(delay)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        yield f"http://127.0.0.1:{int(process.stdout.readline())}"


def requests_to(url):
    """The method, path and bytes sent of each request since the last call."""
    with urllib.request.urlopen(f"{url}/?log") as answer:
        return json.load(answer)


if __name__ == "__main__":
    server = Server(("127.0.0.1", 0), partial(Handler, directory=sys.argv[1]))
    server.delay, server.log = float(sys.argv[2]), []
    print(server.server_port, flush=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    sys.stdin.read()  # ends with the process that started it
