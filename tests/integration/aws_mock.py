"""S3, STS and the credential services on loopback. Each signature is checked with botocore."""

import json
import os
import shutil
import subprocess
import threading
import time
from contextlib import contextmanager
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, quote, quote_plus, unquote, urlsplit
from xml.sax.saxutils import escape

from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from safetensors.torch import save, save_file
from support import LENS, Run, assert_reads, save_sharded, transformer

STATE = transformer(layers=1, width=32)
MODEL = save(STATE)
ADDRESS = "s3://runs/m.safetensors"
ROLES = "/latest/meta-data/iam/security-credentials/"
AWKWARD_KEYS = ["a b/epoch=1-step=2+", "12:30/50%25%", "~é/模型", "q?x=1#&<'>"]


def variables(key):
    return {"AWS_ACCESS_KEY_ID": key, "AWS_SECRET_ACCESS_KEY": f"s3cr3t/{key}"}


def keys(key):
    return "".join(f"{name.lower()} = {value}\n" for name, value in variables(key).items())


def temporary(key, token_name="SessionToken", seconds=3600):
    expiry = datetime.fromtimestamp(time.time() + seconds, UTC).isoformat()
    fields = {"AccessKeyId": key, "SecretAccessKey": f"s3cr3t/{key}", token_name: f"s3cr3t+{key}", "Expiration": expiry}
    return {"Version": 1} | fields


def element(name, *children, **fields):
    inner = "".join(children) + "".join(f"<{key}>{escape(str(value))}</{key}>" for key, value in fields.items())
    return f"<{name}>{inner}</{name}>"


class Aws(BaseHTTPRequestHandler):
    """The bucket `runs`, and whatever `server.services` maps a path to. Keys that start with `temp` need a token."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def date_time_string(self, _=None):
        return super().date_time_string(time.time() + self.server.skew)

    def do_GET(self):
        self.form = dict(parse_qsl(self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()))
        self.server.paths.append(self.path)
        status, body, *headers = self.server.services.get(self.path, Aws.s3)(self)
        body = body.encode() if isinstance(body, str) else body
        self.send_response(status)
        for name, value in [("Content-Length", len(body)), *headers]:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    do_HEAD = do_PUT = do_POST = do_GET

    def error(self, status, code, **fields):
        return status, element("Error", Code=code, Message=f"s3cr3t {self.headers}", **fields)

    def s3(self):
        url = urlsplit(self.path)
        self.query = dict(parse_qsl(url.query, keep_blank_values=True))
        path = unquote(url.path)
        bucket, _, key = ("runs" + path if "//runs." in self.path else path[1:]).partition("/")
        self.key = self.region = None
        if "Authorization" in self.headers and (refusal := self.check_signature(path)):
            return refusal
        self.server.signers.append(self.key)
        if refusal := self.server.policy(self):
            return refusal
        if bucket != "runs":
            return self.error(404, "NoSuchBucket")
        if not key:
            return self.listing() if self.server.may_list else self.error(403, "AccessDenied")
        version = self.query.get("versionId")
        data = self.server.versions.get((key, version)) if version else self.server.objects.get(key)
        if data is None:
            missing = "NoSuchVersion" if version else "NoSuchKey"
            return self.error(404, missing) if self.server.may_list else self.error(403, "AccessDenied")
        headers = [("ETag", '"1"'), ("Last-Modified", "Wed, 02 Jan 2030 03:04:05 GMT")]
        headers += [("x-amz-version-id", version)] if version else []
        if "Range" not in self.headers:
            return 200, data, *headers
        first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
        last = min(last, len(data) - 1)
        return 206, data[first : last + 1], ("Content-Range", f"bytes {first}-{last}/{len(data)}"), *headers

    def check_signature(self, path):
        fields = dict(field.rstrip(",").split("=") for field in self.headers["Authorization"].split()[1:])
        self.key, _, self.region, *_ = fields["Credential"].split("/")
        signed = {name: self.headers[name] for name in fields["SignedHeaders"].split(";")}
        request = AWSRequest(self.command, f"http://{self.headers['Host']}{quote(path)}", signed, params=self.query)
        token = f"s3cr3t+{self.key}" if self.key.startswith("temp") else None
        when = datetime.strptime(self.headers["X-Amz-Date"], "%Y%m%dT%H%M%S%z")
        signer = S3SigV4Auth(Credentials(self.key, f"s3cr3t/{self.key}"), "s3", self.region)
        request.context["timestamp"] = self.headers["X-Amz-Date"]
        expected = signer.signature(signer.string_to_sign(request, signer.canonical_request(request)), request)
        unsigned = {name.lower() for name in self.headers if name.lower().startswith("x-amz-")} - set(signed)
        if fields["Signature"] != expected or unsigned or "host" not in signed:
            return self.error(403, "SignatureDoesNotMatch")
        if signed.get("x-amz-security-token") != token:
            return self.error(400, "InvalidToken")
        if abs(when.timestamp() - time.time() - self.server.skew) > 900:
            return self.error(403, "RequestTimeTooSkewed")
        return None

    def listing(self):
        """One entry a page."""
        prefix, at = self.query["prefix"], int(self.query.get("continuation-token", "+/&=0")[4:])
        below = (key.removeprefix(prefix) for key in self.server.objects if key.startswith(prefix))
        names = sorted({prefix + "".join(rest.partition("/")[:2]) for rest in below})
        encode = quote_plus if self.server.encodes else str
        entries = [
            element("CommonPrefixes", Prefix=encode(name))
            if name.endswith("/") and name != prefix
            else element("Contents", Key=encode(name), Size=len(self.server.objects[name]))
            for name in names[at : at + 1]
        ]
        fields = {"IsTruncated": "true", "NextContinuationToken": f"+/&={at + 1}"} if at + 1 < len(names) else {}
        fields |= {"EncodingType": self.query["encoding-type"]} if self.server.encodes else {}
        return 200, element("ListBucketResult", *entries, **fields)


class World(ThreadingHTTPServer):
    """The mock, a home folder, and a `lens` that sees nothing else."""

    request_queue_size = 64

    def __init__(self, home):
        super().__init__(("127.0.0.1", 0), Aws)
        self.home, self.url = home, f"http://127.0.0.1:{self.server_port}"
        self.objects, self.services, self.paths, self.signers = {"m.safetensors": MODEL}, {}, [], []
        self.versions = {}  # by key and id
        self.skew, self.may_list, self.encodes = 0, True, True
        self.policy = lambda request: None if request.key else request.error(403, "AccessDenied")

    def write(self, name, text):
        path = self.home / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)
        return str(path)

    def program(self, name, output, status=0):
        """It records its arguments, one a line."""
        script = (
            f"#!/bin/sh\nprintf '%s\\n' \"$@\" > \"$HOME/arguments\"\necho '{output}'\necho s3cr3t >&2\nexit {status}\n"
        )
        os.chmod(self.write(f"bin/{name}", script), 0o755)

    def add_shards(self, prefix, pattern="model-{}-of-00003.safetensors"):
        save_sharded(STATE, self.home / "shards", save_file, pattern)
        self.objects |= {prefix + file.name: file.read_bytes() for file in (self.home / "shards").iterdir()}

    def environment(self, **env):
        base = {name: value for name, value in os.environ.items() if name.endswith("SAN_OPTIONS")}
        base |= {"HOME": str(self.home), "PATH": str(self.home / "bin"), "LENS_HTTP_RETRIES": "1"}
        base |= {"AWS_ENDPOINT_URL": self.url, "AWS_EC2_METADATA_DISABLED": "true"}
        return base | {"AWS_EC2_METADATA_SERVICE_ENDPOINT": self.url} | env

    def lens(self, address=ADDRESS, *options, command="analyze", **env):
        words = [shutil.which(LENS), command, address, *options, "--json", "-"]
        done = subprocess.run(words, env=self.environment(**env), capture_output=True, text=True, timeout=60)
        for secret in ("s3cr3t", "Signature="):
            assert secret not in done.stdout + done.stderr
        return Run(done.returncode, json.loads(done.stdout or "null"), done.stdout, done.stderr)

    def assert_signed_by(self, key, **env):
        self.signers.clear()
        assert_reads(self.lens(**env), STATE)
        assert set(self.signers) == {key}

    def offer_web_identity(self):
        def sts(request):
            wanted = {"Action": "AssumeRoleWithWebIdentity", "RoleArn": "arn:aws:iam::1:role/r"}
            if not wanted.items() <= request.form.items() or request.form["WebIdentityToken"].strip() != "s3cr3t+jwt":
                return request.error(400, "InvalidIdentityToken")
            result = element("AssumeRoleWithWebIdentityResult", element("Credentials", **temporary("temp-web")))
            return 200, element("AssumeRoleWithWebIdentityResponse", result)

        self.services["/sts"] = sts
        env = {
            "AWS_WEB_IDENTITY_TOKEN_FILE": self.write("jwt", "s3cr3t+jwt\n"),
            "AWS_ROLE_ARN": "arn:aws:iam::1:role/r",
        }
        return env | {"AWS_ENDPOINT_URL_STS": f"{self.url}/sts"}

    def offer_container(self, issue=lambda: temporary("temp-container", "Token")):
        self.services["/task"] = lambda r: (
            (200, json.dumps(issue())) if r.headers["Authorization"] == "s3cr3t" else (401, "")
        )
        return {"AWS_CONTAINER_CREDENTIALS_FULL_URI": f"{self.url}/task", "AWS_CONTAINER_AUTHORIZATION_TOKEN": "s3cr3t"}

    def offer_instance(self, token="s3cr3t"):
        def issue(request):
            is_valid = request.command == "PUT" and "x-aws-ec2-metadata-token-ttl-seconds" in request.headers
            return (200, token) if token and is_valid else (405, "")

        def guarded(body):
            return lambda request: (200, body) if request.headers["x-aws-ec2-metadata-token"] == token else (401, "")

        role = json.dumps(temporary("temp-instance", "Token"))
        self.services |= {"/latest/api/token": issue, ROLES: guarded("trainer"), ROLES + "trainer": guarded(role)}
        return {"AWS_EC2_METADATA_DISABLED": "false"}


@contextmanager
def serving(home):
    with World(home) as world:
        threading.Thread(target=world.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield world
        finally:
            world.shutdown()
