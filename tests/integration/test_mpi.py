"""Real ranks under Open MPI's mpirun give the report of a single process, byte for byte, or else no pass."""

import hashlib
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from builders import as_gptq
from safetensors.torch import save_file
from servers import files_in
from support import LENS, flip_lowest_bit, noise, overwrite, transformer

TESTS = Path(__file__).parents[1]
# The ranks talk through shared memory, and mpirun through loopback.
MPIRUN = ["/usr/bin/mpirun", "--allow-run-as-root", "--oversubscribe", "--quiet", "--mca", "pml", "ob1"]
MPIRUN += ["--mca", "btl", "self,vader", "--mca", "oob_tcp_if_include", "lo", "--mca", "odls_base_sigkill_timeout", "0"]
ENV = {"PATH": "/usr/bin:/bin", "HOME": "/nonexistent"}


def run(*command, cwd=None):
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, env=ENV, cwd=cwd, timeout=120)


def on_ranks(count, *args, cwd=None):
    return run(*MPIRUN, "-n", count, shutil.which(LENS), *args, "--mpi", cwd=cwd)


def assert_same_as_alone(count, *args, code):
    alone, shared = run(shutil.which(LENS), *args, "--json", "-"), on_ranks(count, *args, "--json", "-")
    assert (alone.returncode, shared.returncode) == (code, code), shared.stderr
    assert (shared.stdout, shared.stderr) == (alone.stdout, alone.stderr)
    return shared.stdout


@pytest.fixture(scope="module")
def faulty(tmp_path_factory):
    """Sharded by three ranks, with a NaN, a zeroed run, a flipped bit and a broken record."""
    folder = tmp_path_factory.mktemp("faulty")
    state = transformer(torch.bfloat16, layers=3) | {"wide.weight": noise(2100, 1024)}
    torch.save(state, folder / "healthy.pt")
    state["model.layers.1.mlp.up_proj.weight"][5, 7] = float("nan")
    state["wide.weight"][700:900] = 0
    torch.save(state, folder / "state.pt")
    command = [sys.executable, TESTS / "acceptance/dcp_writer.py", folder / "state.pt", folder / "step"]
    subprocess.run(command, check=True, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"}, timeout=120)
    assert flip_lowest_bit(folder / "step/__0_0.distcp", state["model.embed_tokens.weight"][:300])
    shard = folder / "step/__1_0.distcp"
    overwrite(shard, shard.read_bytes().index(b"PK\3\4", 100_000), bytes(4000))
    return folder


@pytest.mark.parametrize("count", [1, 2, 5])
def test_analyze(faulty, count):
    report = assert_same_as_alone(count, "analyze", faulty / "step", code=1)
    assert all(f'"{rule}"' in report for rule in ["checksum-mismatch", "malformed"])


@pytest.mark.parametrize("command", ["diff", "drift", "quant"])
def test_commands(faulty, command):
    assert_same_as_alone(3, command, faulty / "healthy.pt", faulty / "step", code=1)


def test_an_adapter_against_its_base(tmp_path, faulty):
    pair = {"lora_A.weight": noise(4, 100), "lora_B.weight": noise(128, 4)}
    torch.save({f"model.layers.0.self_attn.q_proj.{name}": half for name, half in pair.items()}, tmp_path / "lora.pt")
    report = assert_same_as_alone(2, "analyze", tmp_path / "lora.pt", "--base", faulty / "healthy.pt", code=1)
    assert "config-mismatch" in report


def test_views_under_one_checksum_stay_together(tmp_path):
    flat = noise(40, 64, 64)
    torch.save({f"layers.{i}.weight": flat[i] for i in range(40)}, tmp_path / "flat.pt")
    report = assert_same_as_alone(3, "analyze", tmp_path / "flat.pt", code=0)
    assert f'"bytes_checksummed": {flat.nbytes}' in report


def test_every_output_is_written_once_and_alike(tmp_path, faulty):
    flags = [f"--{flag}={flag}" for flag in ["json", "html", "csv", "junit", "save-manifest"]]
    for name in ["alone", "shared"]:
        (tmp_path / name).mkdir()
    alone = run(shutil.which(LENS), "analyze", faulty / "healthy.pt", *flags, cwd=tmp_path / "alone")
    shared = on_ranks(3, "analyze", faulty / "healthy.pt", *flags, cwd=tmp_path / "shared")
    assert (alone.returncode, shared.returncode) == (0, 0)
    assert shared.stdout.count("PASS") == alone.stdout.count("PASS") == 1
    files = [{file.name: file.read_bytes() for file in (tmp_path / name).iterdir()} for name in ["alone", "shared"]]
    assert files[0] == files[1] and len(files[0]) == len(flags)


def test_sha256(tmp_path):
    step = shutil.copytree(TESTS / "fixtures/dcp/megatron/iter_0000020", tmp_path / "step")
    files = {file.name: hashlib.sha256(file.read_bytes()).hexdigest() for file in step.iterdir()}
    (step / "integrity.json").write_text(json.dumps({"algorithm": "sha256", "files": files}))
    overwrite(step / "__1_1.distcp", 3, b"\xff")
    assert "SHA-256 is" in assert_same_as_alone(3, "analyze", step, "--verify-sha256", code=1)


def test_remote_bytes_are_fetched_once(tmp_path, box):
    save_file(transformer(width=256), tmp_path / "m.safetensors")
    server = box.serve(files_in(tmp_path))
    assert on_ranks(3, "analyze", f"{server.url}/m.safetensors").returncode == 0
    assert 1 <= server.sent / (tmp_path / "m.safetensors").stat().st_size < 1.25


def test_a_lost_rank_is_no_pass(tmp_path, box):
    save_file(transformer(), tmp_path / "m.safetensors")

    def answer(request):
        if request.number == 1:
            os.kill(int((tmp_path / "pid.1").read_text()), signal.SIGKILL)
        return files_in(tmp_path)(request)

    url = f"{box.serve(answer).url}/m.safetensors"
    script = f'echo $$ > pid.$OMPI_COMM_WORLD_RANK; exec "$0" analyze --mpi {url} --json report.json'
    done = run(*MPIRUN, "-n", 3, "sh", "-c", script, shutil.which(LENS), cwd=tmp_path)
    assert done.returncode > 1 and "PASS" not in done.stdout
    assert not (tmp_path / "report.json").exists()


@pytest.mark.parametrize(
    ("others", "words"),
    [
        (["absent.safetensors"], "rank 1: absent.safetensors"),
        (["other.safetensors"], "disagree about what a checkpoint holds"),
        (["m.safetensors", "--config", "absent.yaml"], "rank 1: "),
        (["m.safetensors", "--headers-only"], "disagree"),
        (["m.safetensors", "m.safetensors"], "disagree"),
    ],
)
def test_a_rank_that_fails_or_differs_is_named(tmp_path, others, words):
    save_file(transformer(layers=1), tmp_path / "m.safetensors")
    save_file(transformer(layers=2), tmp_path / "other.safetensors")
    rank = ["-n", 1, shutil.which(LENS), "analyze", "--mpi"]
    done = run(*MPIRUN, *rank, "m.safetensors", ":", *rank, *others, cwd=tmp_path)
    assert done.returncode == 2 and done.stderr.count(words) == 1 and "PASS" not in done.stdout


def test_plain_lens_neither_loads_nor_needs_mpi(tmp_path, faulty):
    build = Path(shutil.which(LENS)).resolve().parents[1]
    shutil.copytree(build / "bin", tmp_path / "bin")
    shutil.copytree(build / "lib/lens", tmp_path / "lib/lens")
    plugin = tmp_path / "lib/lens/plugins/clusters/mpi.so"
    plugin.write_bytes(plugin.read_bytes().replace(b"libmpi.so", b"libnil.so"))
    assert run(tmp_path / "bin/lens", "analyze", faulty / "healthy.pt").returncode == 0
    assert run(tmp_path / "bin/lens", "plugins").returncode == 0
    refused = run(tmp_path / "bin/lens", "analyze", faulty / "healthy.pt", "--mpi")
    assert refused.returncode == 3 and "needs Open MPI" in refused.stderr


def test_slices_ranges_and_decoded_weights(tmp_path):
    state, up = transformer(width=256), "model.layers.{}.mlp.up_proj.weight"
    state[up.format(1)][128:256] = 0
    state["lm_head.weight"].view(-1)[1000:40_000] = state["model.embed_tokens.weight"].view(-1)[5008:44_008]
    state[up.format(4)] *= 40
    save_file(as_gptq(state), tmp_path / "m.safetensors")
    report = assert_same_as_alone(3, "analyze", tmp_path / "m.safetensors", code=1)
    assert {f["rule"] for f in json.loads(report)["findings"]} == {"dead-slice", "repeated-range", "exploding-variance"}


def test_seals_and_known_hashes(tmp_path):
    state = transformer(layers=3)
    for name in ("a", "b"):
        save_file(state, tmp_path / f"{name}.safetensors")
    assert on_ranks(3, "analyze", tmp_path / "b.safetensors", "--seal").returncode == 0
    (tmp_path / "a.sha256").write_text(hashlib.sha256((tmp_path / "a.safetensors").read_bytes()).hexdigest())
    for name in ("a", "b"):
        assert flip_lowest_bit(tmp_path / f"{name}.safetensors", state["lm_head.weight"])
    for command in (["analyze", "-r", tmp_path], ["diff", tmp_path / "a.safetensors", tmp_path / "b.safetensors"]):
        assert assert_same_as_alone(3, *command, code=1).count('"rule": "checksum-mismatch"') == 2
    assert on_ranks(2, "watch", tmp_path).returncode == 2
