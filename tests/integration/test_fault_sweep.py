"""One fault at each request of a remote run. It is never damage, and never a pass with less read.

Each request meets one kind of fault, chosen by the seed. With WHOLE_SWEEP=1 it meets all, and every format is read
from every store.
"""

import json
import os
import random
import re
from collections import Counter
from dataclasses import replace
from xml.sax.saxutils import escape

import pytest
import torch
from hub_mock import Hub
from safetensors.torch import save_file
from servers import Reply, as_json, assert_stopped, ranged
from support import SEED, noise, save_sharded
from test_gcs import Google
from writers import WRITERS, as_tensors

IS_WHOLE = os.environ.get("WHOLE_SWEEP") == "1"
ARRAYS = {f"layers.{i}.weight": noise(100, 256, seed=i).numpy() for i in range(2)}


def halved(reply):
    return reply.body[: len(reply.body) // 2]


FAULTS = {
    "500": lambda _: Reply(500),
    "503": lambda _: Reply(503, {"Retry-After": 0}),
    "403": lambda _: Reply(403),
    "404": lambda _: Reply(404),
    "page": lambda _: Reply(200, {"Content-Type": "text/html"}, b"<html><body>Sign in</body></html>"),
    "notice": lambda _: as_json({"error": "Sign in"}),
    "nothing": lambda _: Reply(200),
    "cut body": lambda reply: replace(reply, cut=len(halved(reply))),
    "short body": lambda reply: replace(reply, body=halved(reply)),
    "cut headers": lambda _: Reply(0, raw=b"HTTP/1.1 200 OK\r\nServer: x\r\n"),
    "reset": lambda _: Reply(0, raw=b""),
}


def save_run(arrays, folder):
    """Shards, and parts that a run could lose unnoticed: no other file names them."""
    state = as_tensors(arrays)
    save_sharded(state, folder, save_file)
    (folder / "config.json").write_text(json.dumps({"hidden_size": 256}))
    (folder / "head").mkdir()
    for i, name in enumerate(["value_head.safetensors", "head/model.safetensors", "probe.weights"]):
        save_file({"weight": noise(8, 256, seed=10 + i)}, folder / name)
    torch.save({"last_epoch": 3}, folder / "scheduler.pt")


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    root = tmp_path_factory.mktemp("saved")

    def files(name):
        if not (root / name).exists():
            (WRITERS | {"run": save_run})[name](ARRAYS, root / name)
        paths = [path for path in [root / name, *(root / name).rglob("*")] if path.is_file()]
        return {str(path.relative_to(root)): path.read_bytes() for path in paths}

    return files


def web(box, files, _):
    server = box.serve(lambda r: ranged(r, files[r.path[1:]]) if r.path[1:] in files else Reply(404))
    return server.url, [server]


def hub(box, files, lists):
    mock = Hub(box)
    mock.commits["c1"], mock.lists = files, lists
    return "hf://acme/tiny", [mock.server, mock.storage]


def gcs(box, files, lists):
    mock = Google(box)
    mock.objects, mock.is_public, mock.may_list = files, True, lists
    return "gs://runs", [mock.storage]


def s3(box, files, lists):
    def refusal(status, code):
        return Reply(status, body=f"<Error><Code>{code}</Code></Error>".encode())

    def answer(request):
        key = request.path.removeprefix("/runs").removeprefix("/")
        if key in files:
            return ranged(request, files[key])
        if key or not lists:
            return refusal(404, "NoSuchKey") if lists else refusal(403, "AccessDenied")
        below = re.compile(re.escape(request.query["prefix"]) + "[^/]*/?")
        names = sorted({found[0] for name in files if (found := below.match(name))})
        start = int(request.query.get("continuation-token", 0))
        forms = "<CommonPrefixes><Prefix>{}</Prefix></CommonPrefixes>", "<Contents><Key>{}</Key></Contents>"
        page = "".join(forms[name in files].format(escape(name)) for name in names[start : start + 4])
        page += f"<IsTruncated>{str(start + 4 < len(names)).lower()}</IsTruncated>"
        if start + 4 < len(names):
            page += f"<NextContinuationToken>{start + 4}</NextContinuationToken>"
        return Reply(200, body=f"<ListBucketResult>{page}</ListBucketResult>".encode())

    server = box.serve(answer)
    box.env["AWS_ENDPOINT_URL"] = server.url
    return "s3://runs", [server]


STORES = [(web, False), *((store, lists) for store in (hub, s3, gcs) for lists in (True, False))]
CASES = [
    pytest.param(name, *store, id=f"{name}-{store[0].__name__}-{'listed' if store[1] else 'unlisted'}")
    for i, name in enumerate(["run", *WRITERS])
    for j, store in enumerate(STORES)
    if IS_WHOLE or name == "run" or (i + SEED) % len(STORES) == j
]


class Saboteur:
    """Knows a request by what it asks for and how often that was asked before, since their order varies."""

    def __init__(self, servers):
        self.seen, self.victim, self.fault = Counter(), None, None
        for server in servers:
            server.answer = lambda request, right=server.answer: self.answer(request, right(request))

    def answer(self, request, reply):
        key = request.method, request.target.partition("?signature")[0], request.range
        self.seen[key] += 1
        return self.fault(reply) if (key, self.seen[key]) == self.victim else reply


@pytest.mark.parametrize(("name", "store", "lists"), CASES)
def test_one_fault_at_each_request(box, saved, record_property, name, store, lists):
    files = saved(name)
    root, servers = store(box, files, lists)
    address, saboteur = f"{root}/{name}{'' if name in files else '/'}", Saboteur(servers)
    healthy = box.analyze(address)
    # The names of these cannot be guessed.
    if not lists and name == "split-gguf":
        assert healthy.code in (2, 4)
        address += "m-00001-of-00002.gguf"
        saboteur.seen.clear()
        healthy = box.analyze(address)
    assert healthy.code == 0 and set(ARRAYS) <= set(healthy.tensors), healthy.stderr
    choices, outcomes = random.Random(f"{SEED} {name}"), Counter()
    victims = sorted(((key, i + 1) for key, count in saboteur.seen.items() for i in range(count)), key=str)
    for saboteur.victim in victims:
        every = IS_WHOLE or (name == "run" and lists)
        for kind in FAULTS if every else [choices.choice(list(FAULTS))]:
            saboteur.seen.clear()
            saboteur.fault = FAULTS[kind]
            run = box.analyze(address, LENS_HTTP_RETRIES=int(choices.random() < 0.1))
            outcomes[run.code] += 1
            if run.code == 0:
                assert run.report == healthy.report, (kind, saboteur.victim)
            else:
                assert run.code == 2 or (run.code == 4 and (kind == "403" or not lists)), (kind, saboteur.victim, run)
                assert_stopped(run, run.code)
    record_property("exit codes", dict(outcomes))


@pytest.mark.parametrize("kind", ["503", "403", "page", "cut body", "reset"])
@pytest.mark.parametrize(("name", "store"), [("run", s3), ("run", hub), ("m.pth", web), ("dcp", gcs)])
def test_a_fault_that_lasts_from_any_request_on(box, saved, name, store, kind):
    root, servers = store(box, saved(name), True)
    healthy = box.analyze(f"{root}/{name}")
    server, right = servers[0], servers[0].answer
    for first in range(1, len(server.requests) + 1):
        server.requests.clear()
        server.answer = lambda request, n=first: FAULTS[kind](right(request)) if request.number >= n else right(request)
        run = box.analyze(f"{root}/{name}", LENS_HTTP_RETRIES=0)
        if run.report != healthy.report:
            assert_stopped(run, 4 if kind == "403" and run.code == 4 else 2)
