"""Servers on loopback for the tests of remote checkpoints, and a way to run lens that can reach no others."""

import json
import os
import re
import shutil
import socket
import ssl
import subprocess
import threading
import time
import urllib.request
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from unittest import mock
from urllib.parse import parse_qsl, unquote, urlsplit

from support import LENS, Run

SECRET = "s3cr3t"  # part of every token, password and signature, so that each run can be searched for a leak


@dataclass
class Request:
    number: int
    method: str
    target: str
    headers: Message
    body: bytes

    @property
    def path(self):
        return unquote(urlsplit(self.target).path)

    @property
    def query(self):
        return dict(parse_qsl(urlsplit(self.target).query))

    @property
    def range(self):
        wanted = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        return wanted and (int(wanted[1]), int(wanted[2]))


@dataclass
class Reply:
    status: int
    headers: dict = field(default_factory=dict)  # None leaves a header out, and a list repeats it
    body: bytes = b""
    cut: int | None = None  # the connection closes after so many bytes of the body
    raw: bytes | None = None  # sent instead, before the connection closes
    stall: bool = False  # silence where it would close
    tunnel: ssl.SSLContext | None = None  # to a CONNECT: the mock goes on as the TLS server that was asked for


def as_json(value, status=200, headers=None):
    return Reply(status, headers or {}, json.dumps(value).encode())


def ranged(request, data, headers=None, wanted=None):
    """A well-behaved server's answer."""
    headers = {"ETag": '"v1"'} | (headers or {})
    if request.headers.get("If-Match", headers["ETag"]) != headers["ETag"]:
        return Reply(412)
    if not request.range:
        return Reply(200, headers, data)
    first, last = wanted or request.range
    if first >= len(data):
        return Reply(416, {"Content-Range": f"bytes */{len(data)}"})
    last = min(last, len(data) - 1)
    return Reply(206, headers | {"Content-Range": f"bytes {first}-{last}/{len(data)}"}, data[first : last + 1])


def files_in(root):
    def answer(request):
        path = root / request.path.lstrip("/")
        return ranged(request, path.read_bytes()) if path.is_file() else Reply(404)

    return answer


def tls_server(certificate):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*certificate)
    return context


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_GET(self):
        server, body = self.server, self.rfile.read(int(self.headers.get("Content-Length", 0)))
        with server.lock:
            request = Request(len(server.requests) + 1, self.command, self.path, self.headers, body)
            server.requests.append(request)
            reply = server.answer(request)
            content = b"" if self.command == "HEAD" else reply.body[: reply.cut]
            server.sent += len(content)
        self.close_connection = reply.cut is not None or reply.raw is not None
        if reply.raw is None:
            self.send_response(reply.status)
            for name, value in ({"Content-Length": len(reply.body)} | reply.headers).items():
                for line in value if isinstance(value, list) else [] if value is None else [value]:
                    self.send_header(name, str(line))
            self.end_headers()
        self.wfile.write(reply.raw or content)
        if reply.stall:
            self.rfile.read(1)
        if reply.tunnel:
            self.request = reply.tunnel.wrap_socket(self.request, server_side=True)
            self.setup()

    do_HEAD = do_POST = do_CONNECT = do_GET


class Mock(ThreadingHTTPServer):
    """Answers each request with `answer(request)`, and keeps them all."""

    request_queue_size = 128

    def __init__(self, answer, certificate=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.answer, self.requests, self.sent, self.lock = answer, [], 0, threading.Lock()
        self.host = f"127.0.0.1:{self.server_port}"
        self.url = f"{'https' if certificate else 'http'}://{self.host}"
        if certificate:
            self.socket = tls_server(certificate).wrap_socket(
                self.socket, server_side=True, do_handshake_on_connect=False
            )

    def handle_error(self, *_):
        pass  # Clients may hang up early.


class Sandbox(ExitStack):
    """Owns a test's servers, and runs lens with none of this machine's credentials, proxies or programs."""

    def __init__(self, folder):
        super().__init__()
        self.home, self.bin, self.temporary = (folder / name for name in ("home", "bin", "tmp"))
        for path in (self.home, self.bin, self.temporary):
            path.mkdir()
        unused = f"http://{self.unused_host()}"
        self.env = {name: value for name, value in os.environ.items() if name.endswith("SAN_OPTIONS")} | {
            "HOME": self.home,
            "CLOUDSDK_CONFIG": self.home / "gcloud",
            "PATH": self.bin,
            "TMPDIR": self.temporary,
            "NO_GCE_CHECK": "true",
            "GCE_METADATA_HOST": self.unused_host(),
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_ENDPOINT_URL": unused,
            "API_ENDPOINT_OVERRIDE": unused,
            "HF_ENDPOINT": unused,
            "LENS_HTTP_RETRIES": 2,
        }

    def unused_host(self):
        """A port that is held, and refuses connections."""
        holder = self.enter_context(socket.socket())
        holder.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{holder.getsockname()[1]}"

    def serve(self, answer, certificate=None):
        server = self.enter_context(Mock(answer, certificate))
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        self.callback(server.shutdown)
        return server

    def start(self, *args, **env):
        return subprocess.Popen(
            [shutil.which(LENS), "analyze", *map(str, args), "--json", "-"],
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            env={name: str(value) for name, value in (self.env | env).items()},
        )

    def analyze(self, *args, **env):
        with self.start(*args, **env) as process:
            try:
                stdout, stderr = process.communicate(timeout=60)
            finally:
                process.kill()
        assert 0 <= process.returncode <= 4, stderr
        assert SECRET not in stdout + stderr
        assert not list(self.temporary.iterdir())
        return Run(process.returncode, json.loads(stdout) if stdout.strip() else None, stdout, stderr)


def assert_stopped(run, code, words=""):
    """The run could not check, says why, and blames nothing on the checkpoint."""
    assert run.code == code and words in run.stderr, run.stderr + run.stdout[-1000:]
    assert not run.report or (run.report["status"] == "incomplete" and not run.alarms), run.alarms


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def running(command, port, folder):
    """A real server, from when it listens on `port`."""
    with subprocess.Popen(command, cwd=folder, env={"HOME": str(folder)}) as process:
        try:
            deadline = time.monotonic() + 30
            while True:
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                assert process.poll() is None and time.monotonic() < deadline, f"{command[0]} did not start"
                time.sleep(0.02)
            yield
        finally:
            process.kill()


@contextmanager
def minio_server(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    env = {"MINIO_ROOT_USER": "root", "MINIO_ROOT_PASSWORD": "s3cr3t/root", "MINIO_SITE_REGION": "eu-west-3"}
    env |= {"MINIO_BROWSER": "off", "MINIO_UPDATE": "off", "HOME": str(tmp_path), "AWS_EC2_METADATA_DISABLED": "true"}
    command = [shutil.which("minio"), "server", "--quiet", "--address", address, tmp_path / "data"]
    with subprocess.Popen(command, env=env) as process, mock.patch.dict(os.environ, env, clear=True):
        try:
            for _ in range(300):
                try:
                    urllib.request.build_opener().open(f"http://{address}/minio/health/cluster", timeout=1)
                    break
                except OSError:
                    time.sleep(0.1)
            yield f"http://{address}"
        finally:
            process.kill()


def openssl(*args, folder, stdin=None):
    return subprocess.run(["openssl", *args], cwd=folder, input=stdin, capture_output=True, check=True).stdout


def make_certificate(folder, name="IP:127.0.0.1"):
    """Returns a private authority's file, and a certificate and key from it for `name`."""
    new = ["req", "-x509", "-days", "2", "-nodes", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
    openssl(*new, "-subj", "/CN=test authority", "-keyout", "ca.key", "-out", "ca.pem", folder=folder)
    issued = ["-CA", "ca.pem", "-CAkey", "ca.key", "-addext", f"subjectAltName={name}"]
    openssl(*new, *issued, "-subj", "/CN=test", "-keyout", "server.key", "-out", "server.pem", folder=folder)
    return folder / "ca.pem", (folder / "server.pem", folder / "server.key")


@contextmanager
def nginx(root, prefix, certificate):
    """Yields the http and https addresses of `root`. /plain/ redirects to the first, and /secure/ to the second."""
    program = shutil.which("nginx", path=f"{os.environ['PATH']}:/usr/sbin")
    assert program, "nginx is not installed; scripts/test --acceptance installs it"
    plain, secure = free_port(), free_port()
    scratch = "".join(f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    (prefix / "nginx.conf").write_text(f"""
        daemon off; master_process off; pid nginx.pid; error_log error.log;
        events {{}}
        http {{
          access_log off; {scratch}
          server {{
            listen 127.0.0.1:{plain}; listen 127.0.0.1:{secure} ssl;
            ssl_certificate {certificate[0]}; ssl_certificate_key {certificate[1]};
            root {root}; autoindex on; gzip on; gzip_types *;
            rewrite ^/plain/(.*) http://127.0.0.1:{plain}/$1 redirect;
            rewrite ^/secure/(.*) https://127.0.0.1:{secure}/$1 redirect;
          }}
        }}""")
    with running([program, "-p", prefix, "-c", "nginx.conf"], secure, prefix):
        yield f"http://127.0.0.1:{plain}", f"https://127.0.0.1:{secure}"
