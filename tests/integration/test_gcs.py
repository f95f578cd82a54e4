"""gs:// addresses, against an emulator and against mocks of Google's storage, token and metadata services."""

import base64
import json
import re
import sys
import time
import urllib.request
from dataclasses import replace
from urllib.parse import parse_qsl, quote, unquote, urlsplit

import pytest
import torch
from safetensors.torch import save, save_file
from servers import SECRET, Reply, as_json, assert_stopped, free_port, openssl, ranged, running
from support import assert_reads, noise, save_sharded

STATE = {f"layers.{i}.weight": noise(100, 256, seed=i) for i in range(3)}
NAME = "run 1/epoch=1+ü#?%41.safetensors"
ADDRESS = f"gs://runs/{NAME}"
GOOGLE = {"Metadata-Flavor": "Google"}


class Google:
    """A private bucket, and the services that issue its tokens."""

    def __init__(self, box):
        self.objects, self.generation = {NAME: save(STATE)}, 7
        self.versions = {}  # by name and generation
        self.is_public, self.may_list, self.bills_reader = False, True, False
        self.lifetime, self.issued, self.valid = 3600, 0, set()
        self.before_read = lambda request: None
        self.storage, self.tokens = box.serve(self.answer), box.serve(lambda _: self.issue())
        self.metadata = box.serve(self.answer_metadata)
        box.env["API_ENDPOINT_OVERRIDE"] = self.storage.url

    def issue(self):
        self.issued += 1
        self.valid.add(f"Bearer {SECRET}-{self.issued}")
        return as_json({"access_token": f"{SECRET}-{self.issued}", "expires_in": self.lifetime})

    def answer_metadata(self, request):
        if request.headers["Metadata-Flavor"] != "Google":
            return Reply(403, GOOGLE)
        is_token = request.path == "/computeMetadata/v1/instance/service-accounts/default/token"
        return replace(self.issue() if is_token else Reply(200), headers=GOOGLE)

    def answer(self, request):
        self.before_read(request)
        token = request.headers["Authorization"]
        if token not in self.valid and (token or not self.is_public):
            return as_json({"error": {"message": f"Invalid Credentials {token}"}}, 401)
        if self.bills_reader and "userProject" not in request.query:
            return as_json(
                {"error": {"message": "Bucket is a requester pays bucket but no user project provided."}}, 400
            )
        parts = re.fullmatch(r"(?:/download)?/storage/v1/b/runs/o(?:/([^/]+))?/?", urlsplit(request.target).path)
        if parts and not parts[1]:
            return self.listing(request.query) if self.may_list else Reply(403)
        name, generation = parts and unquote(parts[1]), int(request.query.get("generation", self.generation))
        data = self.objects.get(name) if generation == self.generation else self.versions.get((name, generation))
        if data is None:
            return Reply(404 if self.may_list else 403)
        if int(request.query.get("ifGenerationMatch", generation)) != generation:
            return Reply(412)
        if request.query.get("alt") != "media":
            return as_json(
                {"kind": "storage#object", "name": name, "size": str(len(data)), "generation": str(generation)}
            )
        return ranged(request, data, {"X-Goog-Generation": generation})

    def listing(self, query):
        below = re.compile(re.escape(query.get("prefix", "")) + f"[^{query['delimiter']}]*.?")
        names = sorted({found[0] for name in self.objects if (found := below.match(name))})
        start = int(query.get("pageToken", "a+/=0").removeprefix("a+/="))
        page = names[start : start + 2]
        items, folders = [{"name": n} for n in page if n in self.objects], [n for n in page if n not in self.objects]
        more = {"nextPageToken": f"a+/={start + 2}"} if start + 2 < len(names) else {}
        answer = {"kind": "storage#objects", "items": items, "prefixes": folders} | more
        # Google leaves out what is empty, and what was not asked for.
        return as_json({key: value for key, value in answer.items() if value and key in query.get("fields", key)})

    def user(self, **more):
        keys = {"client_id": "id", "client_secret": f"{SECRET}&", "refresh_token": f"1//{SECRET}+"}
        return {"type": "authorized_user", "token_uri": self.tokens.url} | keys | more

    def form(self):
        (request,) = self.tokens.requests
        assert (request.method, request.headers["Content-Type"]) == ("POST", "application/x-www-form-urlencoded")
        return dict(parse_qsl(request.body.decode()))


@pytest.fixture
def google(box):
    return Google(box)


def write(path, credentials):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(credentials))
    return path


def log_in(box, credentials):
    write(box.env["CLOUDSDK_CONFIG"] / "application_default_credentials.json", credentials)


def on_machine(server, variable="GCE_METADATA_HOST"):
    return {"NO_GCE_CHECK": "", "GCE_METADATA_HOST": ""} | {variable: server}


def test_emulator(box, tmp_path):
    port, files = free_port(), tmp_path / "files"
    save_sharded(STATE, files / "step 1", save_file)
    torch.save(STATE, files / "epoch=1+.ckpt")
    command = [sys.executable, "-m", "gcp_storage_emulator", "start", "--quiet", "--in-memory"]
    with running([*command, "--host=127.0.0.1", f"--port={port}", "--default-bucket=runs"], port, tmp_path):
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        for path in filter(lambda path: path.is_file(), files.rglob("*")):
            name = quote(str(path.relative_to(files)), safe="")
            url = f"http://127.0.0.1:{port}/upload/storage/v1/b/runs/o?uploadType=media&name={name}"
            direct.open(urllib.request.Request(url, path.read_bytes(), {"Content-Type": "application/octet-stream"}))
        assert_reads(box.analyze("gs://runs/step 1", STORAGE_EMULATOR_HOST=f"http://127.0.0.1:{port}"), STATE)
        box.env["STORAGE_EMULATOR_HOST"] = f"127.0.0.1:{port}"
        assert_reads(box.analyze("gs://runs/epoch=1+.ckpt"), STATE)
        assert_stopped(box.analyze("gs://runs/absent.pt"), 2, "no such file")
        assert_stopped(box.analyze("gs://absent/m.pt"), 2, "no such bucket")


@pytest.mark.parametrize("place", ["CLOUDSDK_CONFIG", "HOME", "GOOGLE_APPLICATION_CREDENTIALS"])
def test_user_credentials(box, google, place):
    if place == "CLOUDSDK_CONFIG":
        log_in(box, google.user())
    elif place == "HOME":
        write(box.home / ".config/gcloud/application_default_credentials.json", google.user())
        del box.env["CLOUDSDK_CONFIG"]
    else:
        log_in(box, google.user(client_id="outranked"))
        box.env[place] = write(box.home / "key.json", google.user())
    assert_reads(box.analyze(ADDRESS, **on_machine(google.metadata.host)), STATE)
    keys = {name: google.user()[name] for name in ("client_id", "client_secret", "refresh_token")}
    assert google.form() == {"grant_type": "refresh_token"} | keys and not google.metadata.requests


def test_service_account(box, google, tmp_path):
    key = openssl("genpkey", "-algorithm", "RSA", folder=tmp_path)
    (tmp_path / "public.pem").write_bytes(openssl("pkey", "-pubout", folder=tmp_path, stdin=key))
    account = {"client_email": "robot@example.com", "private_key": key.decode(), "private_key_id": "k1"}
    log_in(box, {"type": "service_account", "token_uri": google.tokens.url} | account)
    assert_reads(box.analyze(ADDRESS), STATE)

    form = google.form()
    assert form["grant_type"] == "urn:ietf:params:oauth:grant-type:jwt-bearer"
    assert re.fullmatch(r"[\w-]+\.[\w-]+\.[\w-]+", form["assertion"])
    header, claims, signature = (base64.urlsafe_b64decode(part + "==") for part in form["assertion"].split("."))
    (tmp_path / "signature").write_bytes(signature)
    signed = form["assertion"].rpartition(".")[0].encode()
    verdict = openssl(
        "dgst", "-sha256", "-verify", "public.pem", "-signature", "signature", folder=tmp_path, stdin=signed
    )
    assert b"Verified OK" in verdict and json.loads(header) == {"alg": "RS256", "typ": "JWT", "kid": "k1"}
    claims = json.loads(claims)
    assert claims == {
        "iss": "robot@example.com",
        "aud": "https://oauth2.googleapis.com/token",
        "scope": "https://www.googleapis.com/auth/devstorage.read_only",
        "iat": pytest.approx(time.time(), abs=120),
        "exp": claims["iat"] + 3600,
    }


@pytest.mark.parametrize("variable", ["GCE_METADATA_HOST", "GCE_METADATA_ROOT", "GCE_METADATA_IP"])
def test_metadata_server_is_asked_without_a_proxy(box, google, variable):
    proxy = box.serve(google.answer)
    assert_reads(box.analyze(ADDRESS, http_proxy=proxy.url, **on_machine(google.metadata.host, variable)), STATE)
    assert google.issued == 1 and not any("Metadata-Flavor" in request.headers for request in proxy.requests)


@pytest.mark.parametrize("kind", ["turned off", "absent", "silent", "another cloud", "no account"])
def test_without_credentials_it_tries_anonymously(box, google, kind):
    replies = {"silent": Reply(0, raw=b"", stall=True), "another cloud": Reply(200), "no account": Reply(404, GOOGLE)}
    google.metadata.answer = lambda _: replies[kind]
    box.env |= on_machine(box.unused_host() if kind == "absent" else google.metadata.host)
    box.env["NO_GCE_CHECK"] = "true" if kind == "turned off" else ""
    assert_stopped(box.analyze(ADDRESS), 4, "No credentials were found")
    assert len(google.metadata.requests) == {"turned off": 0, "absent": 0, "no account": 2}.get(kind, 1)


def test_other_kinds_go_to_gcloud(box, google):
    log_in(box, {"type": "external_account"})
    assert_stopped(box.analyze(ADDRESS), 4, "needs gcloud")
    gcloud = box.bin / "gcloud"
    gcloud.write_text(f'#!/bin/sh\n[ "$*" = "auth application-default print-access-token" ] && echo {SECRET}-gcloud\n')
    gcloud.chmod(0o755)
    google.valid.add(f"Bearer {SECRET}-gcloud")
    assert_reads(box.analyze(ADDRESS), STATE)
    gcloud.write_text(f"#!/bin/sh\necho {SECRET}; exit 1\n")
    assert_stopped(box.analyze(ADDRESS), 4, "gcloud")


def test_anonymous_reads_send_nothing(box, google):
    google.is_public = True
    assert_reads(box.analyze(ADDRESS), STATE)
    log_in(box, google.user(quota_project_id="mine"))
    assert_reads(box.analyze(ADDRESS, "--anon"), STATE)
    assert_reads(box.analyze(ADDRESS, STORAGE_EMULATOR_HOST=google.storage.host), STATE)
    assert not google.issued and not any("X-Goog-User-Project" in r.headers for r in google.storage.requests)
    google.is_public = False
    assert_stopped(box.analyze("gs://runs/run 1/", "--anon"), 4, "--anon")


def test_bad_credentials(box, google):
    assert_stopped(box.analyze(ADDRESS, GOOGLE_APPLICATION_CREDENTIALS=f'{{"key": "{SECRET}"}}'), 4, "does not name")
    account = {"type": "service_account", "client_email": "a", "private_key": SECRET, "token_uri": google.tokens.url}
    for credentials, words in [([SECRET], "'type'"), (google.user(client_id=5), "'client_id'"), (account, "RSA")]:
        log_in(box, credentials)
        assert_stopped(box.analyze(ADDRESS), 4, words)
    log_in(box, google.user())
    google.tokens.answer = lambda _: as_json({"error": "invalid_grant", "error_description": SECRET}, 400)
    assert_stopped(box.analyze(ADDRESS), 4, "invalid_grant")
    google.tokens.answer = lambda _: Reply(503)
    assert_stopped(box.analyze(ADDRESS, LENS_HTTP_RETRIES=0), 2, "503")
    assert not google.storage.requests


def test_a_token_is_renewed_before_it_expires(box, google):
    log_in(box, google.user())
    google.lifetime, google.before_read = 1, lambda request: time.sleep(0.6 * (request.number == 1))
    assert_reads(box.analyze(ADDRESS), STATE)
    assert google.storage.requests[1].headers["Authorization"] != google.storage.requests[0].headers["Authorization"]


@pytest.mark.parametrize("number", [1, 2, 3])
def test_a_token_is_renewed_after_a_refusal(box, google, number):
    log_in(box, google.user())
    google.before_read = lambda request: request.number == number and google.valid.clear()
    assert_reads(box.analyze("gs://runs/run 1/"), STATE)
    assert google.issued == 2


def test_renewals_are_bounded(box, google):
    log_in(box, google.user())
    google.before_read = lambda _: google.valid.clear()
    assert_stopped(box.analyze(ADDRESS), 4, "not accepted")
    assert google.issued < 10


def test_the_generation_is_pinned(box, google):
    google.is_public = True
    google.before_read = lambda request: setattr(google, "generation", 6 + request.number)
    assert_stopped(box.analyze(ADDRESS), 2, "changed on the server")
    reads = [request for request in google.storage.requests if "manifest" not in request.path]
    assert reads[1].query["ifGenerationMatch"] == "7"


def test_paged_listing(box, google):
    google.is_public = True
    google.objects |= {f"run 1/a{i}.txt": b"" for i in range(5)} | {"run 1/": b"", "run 1/b/c": b"", "run 10/m.pt": b""}
    assert_reads(box.analyze("gs://runs/run 1"), STATE)
    assert_stopped(box.analyze("gs://runs/run"), 2, "no such file")


def test_without_permission_to_list(box, google):
    log_in(box, google.user())
    google.may_list, google.objects = False, {"step/model.safetensors": save(STATE)}
    assert_reads(box.analyze("gs://runs/step/"), STATE)
    assert_stopped(box.analyze("gs://runs/step"), 4, "end its address with a slash")
    assert_stopped(box.analyze("gs://runs/other"), 4, "storage.objects.get")


def test_quota_project_and_gclouds_endpoint(box, google):
    log_in(box, google.user(quota_project_id="from-file"))
    box.env["API_ENDPOINT_OVERRIDE"] = f"http://{box.unused_host()}"
    box.env["CLOUDSDK_API_ENDPOINT_OVERRIDES_STORAGE"] = f"{google.storage.url}/storage/v1/"
    for variable, project in [("", "from-file"), ("from-variable", "from-variable")]:
        assert_reads(box.analyze(ADDRESS, GOOGLE_CLOUD_QUOTA_PROJECT=variable), STATE)
        assert google.storage.requests[-1].headers["X-Goog-User-Project"] == project


def test_requester_pays(box, google):
    log_in(box, google.user())
    google.bills_reader = True
    assert_stopped(box.analyze(ADDRESS, GOOGLE_CLOUD_PROJECT="mine"), 4, "Add --requester-pays")
    assert_stopped(box.analyze(ADDRESS, "--requester-pays"), 4, "GOOGLE_CLOUD_PROJECT")
    assert_reads(box.analyze("gs://runs/run 1", "--requester-pays", GOOGLE_CLOUD_PROJECT="mine"), STATE)
    assert google.storage.requests[-1].query["userProject"] == "mine"
