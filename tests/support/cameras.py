"""Cameras of our own, on loopback."""

import os
import socketserver
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from time import sleep

import pytest

from benchmarks.harness.camera import MEDIAMTX
from benchmarks.harness.video import jpeg


def needs(program, name):
    return pytest.mark.skipif(not (program or os.environ.get("CI")), reason=f"no {name}")


needs_mediamtx = needs(MEDIAMTX, "MediaMTX")


@contextmanager
def _serving(server):
    server.daemon_threads, server.heard = True, []
    server.host = f"127.0.0.1:{server.server_address[1]}"
    with server:
        Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def site(routes):
    """Each route is bytes, or a function of the request. `heard` has each path and its headers."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.server.heard.append((self.path, self.headers))
            route = routes.get(self.path)
            with suppress(OSError):
                if callable(route):
                    route(self)
                else:
                    self.reply(404 if route is None else 200, route or b"")

        def reply(self, status, body=b"", **headers):
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name.replace("_", "-"), value)
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    return _serving(ThreadingHTTPServer(("127.0.0.1", 0), Handler))


def mjpeg(frames, pause=0.02, lengths=True):
    def route(request):
        request.reply(200, Content_Type="multipart/x-mixed-replace; boundary=frame")
        for content in map(jpeg, frames):
            length = b"Content-Length: %d\r\n" % len(content) * lengths
            request.wfile.write(b"--frame\r\nContent-Type: image/jpeg\r\n%b\r\n" % length)
            request.wfile.write(content + b"\r\n")
            sleep(pause)

    return route


def rtsp_redirect(*header_pieces):
    """Answers DESCRIBE with a redirect, whose header it sends in these pieces."""

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            self.server.heard.append(self.client_address)
            with suppress(OSError):
                while lines := list(iter(lambda: self.rfile.readline().strip(), b"")):
                    [number] = (line for line in lines if line.startswith(b"CSeq"))
                    moved = lines[0].startswith(b"DESCRIBE")
                    status = b"302 Found" if moved else b"200 OK"
                    self.wfile.write(b"RTSP/1.0 %b\r\n%b\r\n" % (status, number))
                    for piece in header_pieces * moved:
                        self.wfile.write(piece.encode())
                        sleep(0.05)
                    self.wfile.write(b"\r\n")

    return _serving(socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler))
