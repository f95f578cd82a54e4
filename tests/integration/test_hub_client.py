"""lens and huggingface_hub, against the same mock. Where they could differ, the client is right."""

import base64
import json
import re
import subprocess
import sys
from dataclasses import replace
from urllib.parse import unquote, urlsplit

import pytest
from hub_mock import ADDRESS, NEW, OLD, TOKEN, Hub, blob_id, linked
from huggingface_hub import parse_hf_uri
from safetensors.torch import save
from servers import SECRET, Reply, as_json, assert_stopped, make_certificate, ranged, tls_server
from support import assert_reads

FILE, DATA, COMMIT = "model.safetensors", save(OLD), "c" * 40


@pytest.fixture
def hub(box):
    mock = Hub(box)
    mock.commits[COMMIT], mock.refs["main"] = mock.commits["c1"], COMMIT
    # Whatever is not asked of a mock goes to a port that refuses it.
    box.env |= {"ALL_PROXY": f"http://{box.unused_host()}", "NO_PROXY": "127.0.0.1", "HF_HUB_DISABLE_TELEMETRY": 1}
    return mock


def client(box, expression, **env):
    """The client runs apart, since it reads its settings when it is imported."""
    script = f"import json, huggingface_hub as hub; print(json.dumps({expression}))"
    environment = {name: str(value) for name, value in (box.env | env).items()}
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True, timeout=60)
    if done.returncode != 0:
        raise OSError(done.stderr)
    return json.loads(done.stdout)


def download(box, *names, revision="main", **env):
    return client(box, f"[hub.hf_hub_download('acme/tiny', n, revision={revision!r}) for n in {names}]", **env)[0]


@pytest.mark.parametrize(
    "page",
    [
        "https://huggingface.co/acme/tiny",
        "https://huggingface.co/models/acme/tiny/",
        "HTTPS://HF.co/acme/tiny/tree",
        "hf.co/acme/tiny/tree/v2/step%201/%C3%BC",
        "huggingface.co/acme//tiny/tree/refs/pr/1/step 1/ü/",
        "https://huggingface.co/acme/tiny/blob/refs%2Fpr%2F1/model.safetensors.index.json#L3",
        "http://huggingface.co/acme/tiny/resolve/v2/model-00001-of-00003.safetensors?download=true",
        "https://huggingface.co/acme/tiny/raw/main/model-00002-of-00003.safetensors",
        "https://huggingface.co/acme/tiny/blame/main/model.safetensors.index.json",
        "https://huggingface.co/datasets/acme/tiny/blob/main/model-00001-of-00003.safetensors",
        "https://huggingface.co/spaces/acme/tiny/tree/main",
        "https://huggingface.co/kernels/acme/tiny",
        "{}/acme/tiny/blob/v2/model-00003-of-00003.safetensors",
    ],
)
def test_a_page_is_read_as_the_client_parses_it(box, hub, page):
    hub.base, hub.token = "/mirror", TOKEN
    endpoint = hub.server.url + hub.base
    page = page.format(endpoint)
    parsed = parse_hf_uri(page, endpoint=endpoint)
    hub.repository = parsed.id if parsed.type == "model" else f"{parsed.type}s/{parsed.id}"
    env = {"HF_ENDPOINT": endpoint, "HF_TOKEN": TOKEN}
    run, expected = (box.analyze(address, "--verify-sha256", **env) for address in (page, parsed.to_uri()))
    assert (run.code, run.checkpoint["tensors"]) == (0, expected.checkpoint["tensors"])
    assert run.checkpoint["coverage"]["sha256_verified"]


def test_a_local_folder_is_not_taken_for_a_page(box, hub, tmp_path, monkeypatch):
    (tmp_path / "hf.co/acme/tiny").mkdir(parents=True)
    (tmp_path / "hf.co/acme/tiny" / FILE).write_bytes(save(NEW))
    monkeypatch.chdir(tmp_path)
    assert_reads(box.analyze("hf.co/acme/tiny"), NEW)
    assert_stopped(box.analyze("acme/tiny/blob/main/m.pth"), 2, "no such file")
    assert not hub.server.requests


def test_another_port_of_the_mirror_gets_no_token(box, hub):
    other = box.serve(lambda request: ranged(request, DATA))
    assert_reads(box.analyze(f"{other.url}/acme/tiny/resolve/main/{FILE}", HF_TOKEN=TOKEN), OLD)
    assert not hub.server.requests and not any(request.headers["Authorization"] for request in other.requests)


@pytest.mark.parametrize("address", ["hf://buckets/acme/runs/step 1", "hf.co/buckets/acme/runs/tree/step%201"])
def test_buckets(box, hub, address):
    files = {f"step 1/{FILE}": DATA, "step 1/head/a.safetensors": save({"w": NEW["layers.0.weight"]}), "step 10/x": b""}

    def answer(request):
        if wanted := re.fullmatch("/buckets/acme/runs/resolve/(.+)", request.path):
            data = files.get(wanted[1])
            return Reply(404, {"X-Error-Code": "EntryNotFound"}) if data is None else ranged(request, data)
        prefix = unquote(re.fullmatch("/api/buckets/acme/runs/tree/?([^/]*)", urlsplit(request.target).path)[1])
        listed = [name for name in files if name.startswith(prefix)]
        return as_json([{"type": "file", "path": name, "size": len(files[name]), "xetHash": "0"} for name in listed])

    hub.server.answer = answer
    listed = client(box, "[entry.path for entry in hub.list_bucket_tree('acme/runs', 'step 1', recursive=False)]")
    asked = hub.server.requests[0].target
    assert listed == list(files)
    assert_reads(box.analyze(address), OLD | {"head.w": NEW["layers.0.weight"]})
    assert asked in [request.target for request in hub.server.requests[1:]]


LINKS = {
    "unquoted": lambda url: f"<{url}>; rel=next",
    "spaced": lambda url: f"<{url}> ; title=\"more\" ; rel='next'",
    "first of two headers": lambda url: [f'<{url}>; rel="next"', '</first>; rel="first"'],
    "second of two headers": lambda url: ['</prev>; rel="prev"', f'<{url}>; rel="next"'],
    "a bracket in a title": lambda url: f'<{url}>; title="a < b"; rel="next"',
    "no brackets": lambda url: f'{url}; rel="next"',
    "after a longer relation": lambda url: f'</a>; rel="next-archive", <{url}>; rel="next"',
    "folded": lambda url: f'<{url}>;\r\n\trel="next"',
    "in a list": lambda url: f'</a>; rel="prev", <{url}>; rel="next", </b>; rel="last"',
}


@pytest.mark.parametrize("kind", LINKS)
def test_a_damaged_file_on_a_later_page(box, hub, kind):
    hub.commits[COMMIT] = {FILE: DATA, "notes.txt": b"", "value_head.safetensors": DATA[:-9]}

    def answer(request):
        reply = hub.answer(request)
        link = reply.headers.get("Link")
        return replace(reply, headers={"Link": LINKS[kind](link[1 : link.index(">")])}) if link else reply

    hub.server.answer = answer
    assert client(box, "hub.list_repo_files('acme/tiny')") == sorted(hub.commits[COMMIT])
    assert box.analyze(ADDRESS).findings("truncated")


def test_a_next_page_that_cannot_be_found_in_the_link(box, hub):
    def answer(request):
        reply = hub.answer(request)
        return replace(reply, headers={"Link": '<>; rel="next"'}) if "/tree/" in request.path else reply

    hub.server.answer = answer
    assert_stopped(box.analyze(ADDRESS), 2, "cannot list")


@pytest.mark.parametrize(("status", "code"), [(403, 0), (404, 0), (400, 2), (410, 2)])
def test_only_a_listing_that_is_declined_gives_way_to_the_usual_names(box, hub, status, code):
    hub.server.answer = lambda request: Reply(status) if "/tree/" in request.path else hub.answer(request)
    run = box.analyze(ADDRESS)
    assert run.code == code and ("only files with the usual names" in run.stderr) == (code == 0)


def test_a_bare_404_for_a_shard_of_a_named_index(box, hub):
    shard, index = "model-00002-of-00003.safetensors", f"{ADDRESS}/model.safetensors.index.json"
    hub.server.answer = lambda request: Reply(404) if request.path.endswith(shard) else hub.answer(request)
    assert_stopped(box.analyze(index), 2, "is listed")
    del hub.commits[COMMIT][shard]
    assert box.analyze(index).findings("missing-shard")


def test_a_signed_address_on_the_mirrors_host_keeps_its_query(box, hub):
    hub.server.answer = lambda request: ranged(request, DATA) if request.query == {"sig": SECRET} else Reply(403)
    assert_reads(box.analyze(f"{hub.server.url}/exports/{FILE}?sig={SECRET}"), OLD)


def test_a_doubled_slash(box, hub):
    assert_reads(box.analyze(f"{ADDRESS}//model.safetensors.index.json"), OLD)


def mirror(hub, way, copy, facts):
    """Serves `copy` under `facts`, itself or behind a redirect to its own origin."""

    def answer(request):
        if "/tree/" in request.path or not request.path.endswith(FILE):
            return Reply(404)
        if request.path.startswith("/copies/"):
            return ranged(request, copy)
        headers = facts | {"X-Repo-Commit": COMMIT}
        if way == "direct":
            return ranged(request, copy, headers)
        return Reply(302, headers | {"Location": f"{hub.server.url if way == 'absolute' else ''}/a/../copies/{FILE}"})

    hub.server.answer = answer


@pytest.mark.parametrize("way", ["direct", "relative", "absolute"])
def test_a_mirror_keeps_the_size_and_the_hash(box, hub, way):
    mirror(hub, way, DATA[:-1000], linked(DATA))
    with pytest.raises(OSError, match="Consistency check failed"):
        download(box, FILE)
    assert_stopped(box.analyze(ADDRESS), 2, "mirror")
    mirror(hub, way, DATA, linked(DATA))
    assert download(box, FILE) and box.analyze(ADDRESS, "--verify-sha256").code == 0
    mirror(hub, way, save(NEW), linked(DATA))
    assert box.analyze(ADDRESS, "--verify-sha256").findings("checksum-mismatch")


@pytest.mark.parametrize(("way", "header"), [("direct", "ETag"), ("relative", "X-Linked-Etag")])
def test_a_small_file_of_a_sha256_git_repository(box, hub, way, header):
    tag = blob_id(DATA, "sha256")
    mirror(hub, way, DATA, {header: f'W/"{tag}"'})
    assert client(box, f"hub.get_hf_file_metadata(hub.hf_hub_url('acme/tiny', {FILE!r})).etag") == tag
    for address in (ADDRESS, download(box, FILE)):
        run = box.analyze(address, "--verify-sha256")
        assert run.code == 0 and run.checkpoint["coverage"]["sha256_verified"]
    mirror(hub, way, save(NEW), {header: f'"{tag}"'})
    assert box.analyze(ADDRESS, "--verify-sha256").findings("checksum-mismatch")


def test_a_mirror_that_sends_on_to_the_hub(box, hub, tmp_path):
    """A proxy on loopback plays the Hub's own host."""
    authority, certificate = make_certificate(tmp_path, "DNS:huggingface.co")
    hub.token, hub.serves_itself, hub.commits[COMMIT] = TOKEN, True, {FILE: DATA}
    proxy = box.serve(lambda r: Reply(200, tunnel=tls_server(certificate)) if r.method == "CONNECT" else hub.answer(r))
    hub.server.answer = lambda request: Reply(308, {"Location": f"https://huggingface.co{request.target}"})
    env = {"ALL_PROXY": proxy.url, "SSL_CERT_FILE": authority, "HF_TOKEN": TOKEN}
    assert download(box, FILE, **env)
    assert_reads(box.analyze(ADDRESS, **env), OLD)


def test_a_password_in_the_endpoint(box, hub):
    endpoint = f"http://me:{SECRET}%2F@{hub.server.host}"
    download(box, "model-00001-of-00003.safetensors", HF_ENDPOINT=endpoint, HF_TOKEN=TOKEN)
    theirs = hub.server.requests[0].headers["Authorization"]
    assert base64.b64decode(theirs.removeprefix("Basic ")).decode() == f"me:{SECRET}/"
    for server in (hub.server, hub.storage):
        server.requests.clear()
    assert_reads(box.analyze(ADDRESS, HF_ENDPOINT=endpoint, HF_TOKEN=TOKEN), OLD)
    assert {request.headers["Authorization"] for request in hub.server.requests} == {theirs}
    assert not any(request.headers["Authorization"] for request in hub.storage.requests)
    hub.server.requests.clear()
    assert_stopped(box.analyze(ADDRESS, HF_ENDPOINT=f"{hub.server.url}/{SECRET}@{hub.server.host}"), 2, "%2F")
    box.analyze(ADDRESS, "--anon", HF_ENDPOINT=endpoint)
    assert {request.headers["Authorization"] for request in hub.server.requests} == {None}


@pytest.mark.parametrize(
    "env",
    [
        {"HF_HUB_OFFLINE": "1"},
        {"TRANSFORMERS_OFFLINE": "yes", "HF_HOME": "$HOME/.cache/huggingface"},
        {"HF_HUB_OFFLINE": "ON", "HF_HOME": "/absent", "HF_HUB_CACHE": "~/.cache/huggingface/hub"},
        {"HF_HUB_OFFLINE": "true", "HF_HOME": "/absent", "HUGGINGFACE_HUB_CACHE": "${HOME}/.cache/huggingface/hub"},
    ],
)
def test_offline_reads_the_cache_that_the_client_reads(box, hub, env):
    hub.commits["d" * 40], hub.refs["refs/pr/1"] = {FILE: save(NEW)}, "d" * 40
    download(box, *hub.commits[COMMIT])
    download(box, FILE, revision="refs/pr/1")
    hub.server.requests.clear()
    theirs = client(box, "hub.snapshot_download('acme/tiny')", **env)
    run = box.analyze(ADDRESS, "--verify-sha256", **env)
    assert_reads(run, OLD)
    assert run.code == 0 and theirs in json.dumps(run.checkpoint)
    assert_reads(box.analyze(f"{ADDRESS}@{COMMIT}", **env), OLD)
    assert_reads(box.analyze(f"{hub.server.url}/acme/tiny/blob/refs%2Fpr%2F1/{FILE}", **env), NEW)
    for absent in ("hf://acme/other", f"{ADDRESS}@v2", f"{ADDRESS}/{FILE}", "hf://buckets/acme/runs"):
        assert_stopped(box.analyze(absent, **env), 2, "not in the local cache")
    assert not hub.server.requests


def test_a_shard_that_was_never_downloaded_is_not_damage(box, hub):
    download(box, *(name for name in hub.commits[COMMIT] if "00002" not in name))
    assert_stopped(box.analyze(ADDRESS, HF_HUB_OFFLINE=1), 2, "model-00002-of-00003.safetensors")
    assert_reads(box.analyze(ADDRESS, HF_HUB_OFFLINE=0, TRANSFORMERS_OFFLINE=1), OLD)
