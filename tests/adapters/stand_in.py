"""Providers on loopback, for code that cannot share a test's event loop."""

import contextlib
import json
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace


@contextlib.contextmanager
def stand_in(answer):
    """Keeps each request in `.requests`, and replies with the status and body that `answer(request)` gives."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def serve(self):
            sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            body = json.loads(sent) if sent else None
            requests.append(request := SimpleNamespace(method=self.command, path=self.path, body=body))
            request.headers = self.headers
            status, reply = answer(request)
            self.send_response(status)
            self.send_header("Content-Length", len(data := json.dumps(reply).encode()))
            self.send_header("Connection", "close")
            self.end_headers()
            self.wfile.write(data)

        do_GET = do_POST = serve

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield SimpleNamespace(url=f"http://127.0.0.1:{server.server_port}", requests=requests)
        finally:
            server.shutdown()


@contextlib.contextmanager
def running_localstripe(folder, tls=None):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        script, fd = Path(__file__).with_name("localstripe_server.py"), listener.fileno()
        url = f"http{'s' * bool(tls)}://127.0.0.1:{listener.getsockname()[1]}"
        files = (tls.certificate, tls.key) if tls else ()
        process = subprocess.Popen([sys.executable, script, folder, str(fd), *files], pass_fds=[fd])
    try:
        yield SimpleNamespace(url=url, folder=folder)
    finally:
        process.kill()
        process.wait()
