"""hf:// addresses, against a mock of the Hugging Face Hub."""

import time
from dataclasses import replace

import pytest
from hub_mock import ADDRESS, NEW, OLD, TOKEN, Hub
from safetensors.torch import save
from servers import SECRET, Reply, as_json, assert_stopped, make_certificate
from support import assert_reads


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
        ("HF_HOME", "$HOME/hf", "hf/token"),
        ("HF_TOKEN_PATH", "${{HOME}}/$UNSET", "$UNSET"),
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


@pytest.mark.parametrize("repository", ["gpt2", "datasets/squad", "datasets/acme/runs", "kernels/acme/runs"])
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


@pytest.mark.parametrize("headers", [{}, {"Retry-After": 0}, {"RateLimit": '"api";r=7;t=300, "resolvers";r=0;t=0'}])
def test_a_rate_limit_outlasts_quick_retries_and_is_named(box, hub, headers):
    opens = []

    def answer(request):
        opens.append(time.monotonic() + 0.99)
        return hub.answer(request) if time.monotonic() >= opens[0] else Reply(429, headers)

    hub.server.answer = answer
    assert_reads(box.analyze(ADDRESS, LENS_HTTP_RETRIES=1), OLD)
    hub.server.answer = lambda _: Reply(429, headers)
    run = box.analyze(ADDRESS, LENS_HTTP_RETRIES=0)
    assert_stopped(run, 2, "limits the rate")
    assert "HF_TOKEN" in run.stderr and "network" not in run.stderr


@pytest.mark.parametrize("address", [f"hf://{TOKEN}@acme/tiny", f"hf://me:{SECRET}@acme/tiny"])
def test_a_token_in_the_address_is_sent_nowhere(box, hub, address):
    assert_stopped(box.analyze(address), 2, "HF_TOKEN")
    assert not hub.server.requests


@pytest.mark.parametrize("headers", [{}, {"X-Error-Code": "EntryNotFound"}])
def test_a_listed_shard_that_is_not_served_is_not_missing(box, hub, headers):
    hub.server.answer = lambda request: Reply(404, headers) if "00002" in request.path else hub.answer(request)
    assert_stopped(box.analyze(ADDRESS), 2, "is listed, but")


@pytest.mark.parametrize(
    "reply", [Reply(403), Reply(404), Reply(503), Reply(200, body=b"<html>"), as_json({}), as_json([{"size": 1}])]
)
@pytest.mark.parametrize("place", ["cursor=2", "/step%201"])
def test_a_listing_is_whole_or_the_run_stops(box, hub, reply, place):
    hub.server.answer = lambda r: reply if "/tree/" in r.path and place in r.target else hub.answer(r)
    assert_stopped(box.analyze(f"{ADDRESS}@v2", LENS_HTTP_RETRIES=0), 2, "cannot ")


def test_an_endless_listing(box, hub):
    def answer(request):
        page = as_json([], headers={"Link": f"<?cursor={request.number}>; rel=next"})
        return page if "/tree/" in request.path else hub.answer(request)

    hub.server.answer = answer
    assert_stopped(box.analyze(ADDRESS), 2, "1000 pages")


@pytest.mark.parametrize("reply", [Reply(404), Reply(200, body=b"<html>Blocked</html>"), Reply(200), Reply(500)])
def test_faults_of_storage_are_not_findings(box, hub, reply):
    hub.storage.answer = lambda request: reply if "00002" in request.path else hub.download(request)
    assert_stopped(box.analyze(ADDRESS, LENS_HTTP_RETRIES=0), 2, "00002")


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
        ("hf://buckets/acme/tiny@main", TOKEN, 2, "hf://buckets/owner/name"),
    ],
)
def test_refusals(box, hub, address, token, code, words):
    hub.token = TOKEN
    assert_stopped(box.analyze(address, HF_TOKEN=token), code, words)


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
