"""What the tests of installed packages share."""

import ssl
import subprocess
import threading
from contextlib import contextmanager
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent.parent


class Handler(SimpleHTTPRequestHandler):
    def do_GET(self):
        # As a server that checks a signature of the address.
        if "%2E" in self.path:
            self.send_error(403)
        else:
            super().do_GET()


def only(*kinds):
    return pytest.mark.parametrize("installed", kinds, indirect=True)


@contextmanager
def serving(folder, context=None):
    with HTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as server:
        if context:
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"{'https' if context else 'http'}://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def rules(report):
    return [finding["rule"] for finding in report["findings"] if finding["severity"] == "error"]


def tls_context(folder):
    """For a server on loopback. Leaves its certificate.pem in the folder."""
    request = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=test -keyout key.pem"
    names = "-addext subjectAltName=IP:127.0.0.1 -out certificate.pem"
    subprocess.run([*request.split(), *names.split()], cwd=folder, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "certificate.pem", folder / "key.pem")
    return context
