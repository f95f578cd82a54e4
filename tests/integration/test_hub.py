"""hf:// addresses, against a mock that resolves, signs and lists as the Hugging Face Hub does."""

import json
import re
from collections import Counter
from dataclasses import replace
from urllib.parse import unquote, urlsplit

import pytest
from safetensors.torch import save
from servers import SECRET, Reply, as_json, assert_stopped, make_certificate, ranged
from support import assert_reads, noise

OLD, NEW = ({f"layers.{i}.weight": noise(100, 256, seed=first + i) for i in range(3)} for first in (0, 10))
TOKEN = f"hf_{SECRET}"
ADDRESS = "hf://acme/tiny"


def sharded(state, folder=""):
    shards = {name: f"model-{i + 1:05}-of-00003.safetensors" for i, name in enumerate(state)}
    files = {shard: save({name: state[name]}) for name, shard in shards.items()}
    files["model.safetensors.index.json"] = json.dumps({"weight_map": shards}).encode()
    return {folder + name: data for name, data in files.items()}


class Hub:
    """One repository. Its weights lie in another server's storage, and small files behind a relative redirect."""

    def __init__(self, box):
        self.commits = {"c1": sharded(OLD), "c2": sharded(NEW) | sharded(OLD, "step 1/ü/")}
        self.refs = {"main": "c1", "refs/pr/1": "c2", "v2": "c2"}
        self.repository, self.base, self.token = "acme/tiny", "", None
        self.lists, self.serves_itself, self.link_origin = True, False, None
        self.uses_per_signature, self.uses, self.resolves = 1000, Counter(), Counter()
        self.after_resolve = lambda: None
        self.server, self.storage = box.serve(self.answer), box.serve(self.download)
        box.env["HF_ENDPOINT"] = self.server.url

    def answer(self, request):
        path = urlsplit(request.target).path
        if cached := re.fullmatch(rf"{self.base}/api/resolve-cache/(\w+)/(.+)", path):
            return self.check_token(request) or ranged(request, self.commits[cached[1]][unquote(cached[2])])
        parts = re.fullmatch(rf"{self.base}(?:/api(?:/models)?)?/(.+?)/(resolve|tree)/([^/]+)/?(.*)", path)
        if not parts or parts[1] != self.repository:
            return Reply(404 if request.headers["Authorization"] else 401, {"X-Error-Code": "RepoNotFound"})
        commit = self.refs.get(unquote(parts[3]), parts[3])
        if commit not in self.commits:
            return Reply(404, {"X-Error-Code": "RevisionNotFound"})
        action = self.tree if parts[2] == "tree" else self.resolve
        return self.check_token(request) or action(request, commit, unquote(parts[4]))

    def check_token(self, request):
        sent = request.headers["Authorization"]
        if self.token and sent != f"Bearer {self.token}":
            return Reply(403 if sent else 401, {"X-Error-Code": "GatedRepo", "X-Error-Message": f"not for {sent}"})
        return None

    def resolve(self, request, commit, name):
        self.resolves[name] += 1
        self.after_resolve()
        data, facts = self.commits[commit].get(name), {"X-Repo-Commit": commit}
        if data is None:
            return Reply(404, facts | {"X-Error-Code": "EntryNotFound"})
        if self.serves_itself:
            return ranged(request, data, facts | {"ETag": f'"{commit}"'})
        escaped = name.replace(" ", "%20").replace("ü", "%C3%BC")
        if name.endswith(".json"):
            return Reply(307, facts | {"Location": f"{self.base}/api/resolve-cache/{commit}/{escaped}"})
        location = f"{self.storage.url}/{commit}/{escaped}?signature={SECRET}%2B{request.number}"
        return Reply(302, facts | {"Location": location, "X-Linked-Size": len(data)})

    def download(self, request):
        self.uses[request.target] += 1
        if self.uses[request.target] > self.uses_per_signature or not request.query["signature"].startswith(
            f"{SECRET}+"
        ):
            return Reply(403, body=request.target.encode())
        _, commit, name = request.path.split("/", 2)
        return ranged(request, self.commits[commit][name])

    def tree(self, request, commit, folder):
        prefix = folder + "/" if folder else ""
        names = sorted(
            {name.removeprefix(prefix).split("/")[0] for name in self.commits[commit] if name.startswith(prefix)}
        )
        if not self.lists or not names:
            return Reply(404, {"X-Error-Code": "EntryNotFound"} if self.lists else {})
        start = int(request.query.get("cursor", 0))
        link = f'<{self.link_origin or self.server.url}{urlsplit(request.target).path}?cursor={start + 2}>; rel="next"'
        page = [prefix + name for name in names[start : start + 2]]
        entries = [{"path": path, "type": "file" if path in self.commits[commit] else "directory"} for path in page]
        return as_json(entries, headers={"Link": link if start + 2 < len(names) else None})


@pytest.fixture
def hub(box):
    return Hub(box)


def test_one_resolve_per_file_without_a_range_and_no_token_for_storage(box, hub):
    hub.token = TOKEN
    assert_reads(box.analyze(ADDRESS, HF_TOKEN=TOKEN), OLD)
    assert set(hub.resolves.values()) == {1}
    assert not any(request.range for request in hub.server.requests if "/resolve/" in request.path)
    assert not any("Authorization" in request.headers for request in hub.storage.requests)


@pytest.mark.parametrize(
    ("variable", "value", "file"),
    [
        ("HUGGING_FACE_HUB_TOKEN", f" {TOKEN}\n", None),
        ("HF_TOKEN", "", ".cache/huggingface/token"),
        ("XDG_CACHE_HOME", "{}/cache", "cache/huggingface/token"),
        ("HF_HOME", "~/hf", "hf/token"),
        ("HF_TOKEN_PATH", "{}/key", "key"),
    ],
)
def test_token_sources(box, hub, variable, value, file):
    hub.token, env = TOKEN, {variable: value.format(box.home)}
    if file:
        (box.home / file).parent.mkdir(parents=True, exist_ok=True)
        (box.home / file).write_text(TOKEN + "\r\n")
    assert_reads(box.analyze(ADDRESS, **env), OLD)
    assert_stopped(box.analyze(ADDRESS, "--anon", **env), 4, "No token was sent")
    assert_stopped(box.analyze(ADDRESS, HF_HUB_DISABLE_IMPLICIT_TOKEN="Yes", **env), 4, "No token was sent")


def test_endpoint_with_a_path(box, hub):
    hub.base = "/mirror/hub"
    assert_reads(box.analyze(ADDRESS, HF_ENDPOINT=f"{hub.server.url}/mirror/hub/"), OLD)


@pytest.mark.parametrize(
    ("suffix", "state"),
    [
        ("/", OLD),
        ("@v2", NEW),
        ("@c2", NEW),
        ("@refs/pr/1", NEW),
        ("@refs%2Fpr%2F1/model.safetensors.index.json", NEW),
        ("@refs/pr/1/step 1/ü", OLD),
        ("@v2/step 1/ü/", OLD),
    ],
)
@pytest.mark.parametrize("lists", [True, False])
def test_revisions_and_subfolders(box, hub, suffix, state, lists):
    hub.lists = lists
    # In the later commit, a listing shows that the folder has a second part.
    if lists and state is NEW and not suffix.endswith(".json"):
        state = NEW | {f"step 1.ü.{name}": tensor for name, tensor in OLD.items()}
    assert_reads(box.analyze(ADDRESS + suffix), state)


@pytest.mark.parametrize("repository", ["gpt2", "datasets/squad", "datasets/acme/runs"])
def test_other_kinds_of_name(box, hub, repository):
    hub.repository = repository
    assert_reads(box.analyze(f"hf://{repository}"), OLD)


@pytest.mark.parametrize("suffix", ["", "/model.safetensors.index.json", "/model-00001-of-00003.safetensors"])
@pytest.mark.parametrize("serves_itself", [False, True])
def test_one_commit_while_main_moves(box, hub, suffix, serves_itself):
    hub.serves_itself, hub.after_resolve = serves_itself, lambda: hub.refs.update(main="c2")
    run = box.analyze(ADDRESS + suffix)
    assert_reads(run, dict(list(OLD.items())[:1]) if "00001" in suffix else OLD)


@pytest.mark.parametrize("foreign_links", [False, True])
def test_paged_listing(box, hub, foreign_links):
    hub.commits["c1"] = {f"notes{i}.txt": b"" for i in range(5)} | {"unusual.safetensors": save(OLD)}
    hub.link_origin = hub.storage.url if foreign_links else None
    assert_reads(box.analyze(ADDRESS), OLD)


def test_expired_addresses_are_resolved_again(box, hub):
    hub.uses_per_signature = 1
    assert_reads(box.analyze(ADDRESS), OLD)
    hub.uses_per_signature = 0
    hub.resolves.clear()
    assert_stopped(box.analyze(ADDRESS), 4, "403")
    assert max(hub.resolves.values()) <= 5


def test_rate_limit(box, hub):
    limit = Reply(429, {"RateLimit": '"resolvers";r=0;t=0'})
    hub.server.answer = lambda request: limit if request.number in (1, 3) else hub.answer(request)
    assert_reads(box.analyze(ADDRESS), OLD)


@pytest.mark.parametrize("reply", [Reply(404), Reply(200, body=b"<html>Blocked</html>"), Reply(200), Reply(500)])
def test_faults_of_storage_are_not_findings(box, hub, reply):
    hub.storage.answer = lambda request: reply if "00002" in request.path else hub.download(request)
    assert_stopped(box.analyze(ADDRESS, LENS_HTTP_RETRIES=0), 2, "00002")


def test_a_fault_at_any_request_to_the_hub_is_never_a_finding(box, hub):
    healthy = box.analyze(ADDRESS)
    for number in range(1, len(hub.server.requests) + 1):
        hub.server.requests.clear()
        hub.server.answer = lambda request, n=number: Reply(502) if request.number == n else hub.answer(request)
        run = box.analyze(ADDRESS, LENS_HTTP_RETRIES=0)
        if run.report != healthy.report:
            assert_stopped(run, 2, "502")


def test_a_shard_that_is_really_missing(box, hub):
    del hub.commits["c1"]["model-00002-of-00003.safetensors"]
    assert box.analyze(ADDRESS).flagged("missing-shard") == {"layers.1.weight"}


@pytest.mark.parametrize(
    ("address", "token", "code", "words"),
    [
        (ADDRESS, "", 4, "gated"),
        (f"{ADDRESS}/model.safetensors.index.json", f"other_{SECRET}", 4, "gated"),
        ("hf://acme/absent", "", 4, "does not exist"),
        ("hf://acme/absent", TOKEN, 2, "no such repository"),
        (f"{ADDRESS}@absent", TOKEN, 2, "no such revision"),
        (f"{ADDRESS}@absent/model.safetensors", TOKEN, 2, "no such revision"),
        (f"{ADDRESS}/absent.safetensors", TOKEN, 2, "no such file"),
        ("hf://acme/ti ny", TOKEN, 2, "hf://owner/name"),
    ],
)
def test_refusals(box, hub, address, token, code, words):
    hub.token = TOKEN
    assert_stopped(box.analyze(address, HF_TOKEN=token), code, words)


def test_offline(box, hub):
    assert_stopped(box.analyze(ADDRESS, HF_HUB_OFFLINE=1), 2, "HF_HUB_OFFLINE")
    assert not hub.server.requests


def test_storage_without_tls_is_refused(box, hub, tmp_path):
    authority, certificate = make_certificate(tmp_path)
    secure = box.serve(hub.answer, certificate)
    assert_stopped(box.analyze(ADDRESS, HF_ENDPOINT=secure.url, SSL_CERT_FILE=authority), 2, "without TLS")
    assert not hub.storage.requests


def test_a_mirror_that_names_commits_only_for_large_files(box, hub):
    def answer(request):
        reply = hub.answer(request)
        if reply.status == 302:
            hub.refs["main"] = "c2"
            return reply
        return replace(reply, headers=reply.headers | {"X-Repo-Commit": None})

    hub.server.answer = answer
    run = box.analyze(ADDRESS)
    assert run.code == 0 and len({request.path.split("/")[1] for request in hub.storage.requests}) == 1
