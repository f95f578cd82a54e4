"""Distributed checkpoints from several real ranks, whole and with parts missing."""

import os
import re
import runpy
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import torch
import torch.distributed.checkpoint as dcp
from dcp_ranks import STATE
from safetensors.torch import load_file, save_file
from support import assert_metrics, assert_reads, lens

HERE = Path(__file__).parent
FIXTURES = HERE.parent / "fixtures" / "dcp"


@pytest.fixture(scope="module")
def saves(tmp_path_factory):
    root = tmp_path_factory.mktemp("saves")
    env = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "OMP_NUM_THREADS": "1"}
    subprocess.run([sys.executable, HERE / "dcp_ranks.py", root], check=True, env=env, timeout=300)
    return root


@pytest.fixture
def copy(saves, tmp_path):
    return lambda kind: shutil.copytree(saves / kind, tmp_path / kind)


def rules(run):
    return [finding["rule"] for finding in run.alarms]


@pytest.mark.parametrize("kind", ["plain", "threads", "zstd", "safetensors", "per-rank", "grid"])
def test_chunks_are_joined(saves, kind):
    run = lens("analyze", saves / kind)
    assert_reads(run, STATE)
    assert (run.code, run.alarms, run.checkpoint["coverage"]["left_out"]) == (0, [], [])
    assert (run.checkpoint["format"], run.checkpoint["metadata"]) == ("dcp", {"step": 7})
    proven = 0 if kind == "safetensors" else sum(tensor.nbytes for tensor in STATE.values())
    assert run.checkpoint["coverage"]["bytes_checksummed"] == proven


def test_fsdp_with_its_optimizer(saves):
    run = lens("analyze", saves / "fsdp")
    assert_reads(run, torch.load(saves / "fsdp.pt"))
    assert (run.code, run.alarms) == (0, [])
    assert all((entry["bucket"] == "optimizer") == name.startswith("optimizer") for name, entry in run.tensors.items())


@pytest.mark.parametrize("target", ["hub", "hub-merged/sharded", "plain/.metadata", "per-rank/__1.metadata"])
def test_other_targets(saves, target):
    run = lens("analyze", saves / target)
    assert_reads(run, STATE)
    assert (run.code, len(run.checkpoint["tensors"])) == (0, len(STATE))


def test_consolidated_files_win_over_their_shards(saves):
    merged = {name: t for file in (saves / "hub-merged").glob("*.safetensors") for name, t in load_file(file).items()}
    run = lens("analyze", saves / "hub-merged")
    assert_reads(run, merged)
    assert run.checkpoint["tensor_count"] == len(STATE)


@pytest.mark.parametrize("kind", ["plain", "zstd", "safetensors"])
def test_a_lone_data_file_points_to_its_folder(saves, kind):
    run = lens("analyze", saves / kind / "__1_0.distcp")
    assert run.code == 2 and "Name the checkpoint's folder" in run.stderr


@pytest.mark.parametrize("kind", ["plain", "zstd", "safetensors", "per-rank"])
@pytest.mark.parametrize("rule", ["missing-shard", "truncated"])
def test_a_lost_file_costs_only_its_tensors(copy, kind, rule):
    file = copy(kind) / "__3_0.distcp"
    file.unlink() if rule == "missing-shard" else os.truncate(file, 20)
    run = lens("analyze", file.parent)
    assert (run.code, rules(run), run.alarms[0]["file"]) == (1, [rule], str(file))
    assert run.flagged(rule) >= {"rows", "columns", "depth", "counts"} and "few" not in run.flagged(rule)
    for name in set(STATE) - run.flagged(rule):
        assert_metrics(run.tensors[name], STATE[name])


@pytest.mark.parametrize(
    ("kind", "victims", "rule"),
    [
        ("per-rank", "__1.metadata", "missing-shard"),
        ("per-rank", "__3.metadata", "missing-shard"),
        ("per-rank", "__3*", "missing-tensor"),
        ("hub", "shard-00002-*", "missing-tensor"),
        ("hub", "*-model-00002-of-*", "missing-shard"),
        ("plain", ".metadata", "unfinished-save"),
    ],
)
def test_missing_files(copy, kind, victims, rule):
    folder = copy(kind)
    for file in list(folder.glob(victims)):
        file.unlink()
    run = lens("analyze", folder)
    assert (run.code, set(rules(run))) == (1, {rule})


def test_metadata_that_was_never_renamed_is_still_used(copy):
    folder = copy("plain")
    (folder / ".metadata").rename(folder / ".metadata.tmp")
    run = lens("analyze", folder)
    assert_reads(run, STATE)
    assert (run.code, rules(run)) == (1, ["unfinished-save"])


def test_files_of_an_earlier_save_are_named(copy):
    folder = copy("plain")
    dcp.save({"rows": STATE["rows"]}, checkpoint_id=folder)
    run = lens("analyze", folder)
    assert_reads(run, {"rows": STATE["rows"]})
    assert (
        run.code == 0
        and len(run.checkpoint["coverage"]["left_out"]) == 3
        and "__2_0.distcp" in str(run.checkpoint["coverage"]["left_out"])
    )


def test_a_file_from_another_rank(copy):
    folder = copy("plain")
    shutil.copy(folder / "__0_0.distcp", folder / "__3_0.distcp")
    run = lens("analyze", folder, "--headers-only")
    assert run.code == 1 and run.flagged("malformed")


@pytest.mark.parametrize("target", ["megatron", "megatron/iter_0000020"])
def test_megatron_is_listed_per_layer_and_expert(target):
    """The fixture is from megatron-core 0.16."""
    expected = runpy.run_path(str(FIXTURES / "make.py"))["megatron_tensors"]()
    run = lens("analyze", FIXTURES / target, "--exclude", "rng_state*.**")
    assert (run.code, run.alarms, run.checkpoint["metadata"]["iteration"]) == (0, [], 20)
    assert {name for name in run.tensors if not name.startswith("rng_state")} == set(expected)
    assert len(run.tensors) == len(expected) + 2
    for name, tensor in expected.items():
        assert_metrics(run.tensors[name], tensor)


@pytest.mark.parametrize("victim", ["iter_0000020", "iter_0000020/common.pt"])
def test_megatron_with_a_part_missing(tmp_path, victim):
    folder = shutil.copytree(FIXTURES / "megatron", tmp_path / "run")
    (folder / victim).rename(tmp_path / "elsewhere")
    run = lens("analyze", folder)
    assert (run.code, rules(run), run.alarms[0]["file"]) == (1, ["missing-shard"], str(folder / victim))


class Ranges(BaseHTTPRequestHandler):
    """Cannot list, and answers `server.absent` for a name that it lacks."""

    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def do_GET(self):
        self.server.requests.append(self.path)
        path, body = self.server.root / self.path.lstrip("/"), b""
        self.send_response(206 if path.is_file() else self.server.absent)
        if path.is_file():
            data = path.read_bytes()
            first, last = re.fullmatch(r"bytes=(\d*)-(\d*)", self.headers["Range"]).groups()
            start = int(first) if first else max(0, len(data) - int(last))
            body = data[start : int(last) + 1 if first and last else None]
            self.send_header("Content-Range", f"bytes {start}-{start + len(body) - 1}/{len(data)}")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture
def server(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Ranges) as server:
        server.root, server.requests, server.absent = tmp_path, [], 404
        url, env = f"http://127.0.0.1:{server.server_port}", {"no_proxy": "127.0.0.1", "NO_PROXY": "127.0.0.1"}
        server.analyze = lambda path, *options: lens("analyze", f"{url}/{path}/", "--anon", *options, env=env)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("kind", ["plain", "zstd", "safetensors", "per-rank"])
def test_http_needs_no_listing(copy, server, kind):
    run = server.analyze(copy(kind).name)
    assert_reads(run, STATE)
    assert run.code == 0 and len(server.requests) <= 30


def test_http_fetches_many_objects_together(tmp_path, server):
    dcp.save({"rows": STATE["rows"]} | {f"option{i}": i for i in range(1000)}, checkpoint_id=tmp_path / "many")
    assert server.analyze("many", "--headers-only").code == 0
    assert 0 < server.requests.count("/many/__0_0.distcp") <= 10


def test_http_refusal_of_a_guess_leaves_the_folder_to_others(tmp_path, server):
    (tmp_path / "model").mkdir()
    save_file(STATE, tmp_path / "model" / "model.safetensors")
    server.absent = 403
    assert_reads(server.analyze("model"), STATE)
