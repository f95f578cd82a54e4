"""How much the host fetches of a remote checkpoint, and that the report equals the local one."""

import subprocess

import pytest
import torch
import torch.distributed.checkpoint as dcp
from builders import as_fp8, as_gptq
from safetensors.torch import save_file
from servers import Sandbox, files_in
from support import LENS, lens, noise, transformer
from torch.distributed.checkpoint._extension import ZStandard

SLACK = 300 << 10  # headers are fetched in steps of 64 KiB
FLAT = noise(3_000_000, seed=1)
STATES = {
    "plain": transformer(width=256, layers=3),
    "transposed": {"a.weight": noise(2500, 2000).T, "b.weight": noise(300, 200, seed=2).T},
    "views-of-one-buffer": {f"part{i}.weight": FLAT[i * 10**6 : (i + 1) * 10**6].view(1000, -1) for i in (2, 0, 1)},
    "many-small": {f"t{i}": noise(40, seed=i) for i in range(1000)},
}
WRITERS = {
    "m.pth": torch.save,
    "dcp/": lambda state, path: dcp.save(state, checkpoint_id=path),
    "zstd/": lambda state, path: dcp.save(state, storage_writer=dcp.FileSystemWriter(path, _extensions=[ZStandard()])),
}


@pytest.fixture
def served(tmp_path):
    root = tmp_path / "files"
    root.mkdir()
    with Sandbox(tmp_path) as box:
        yield box, root, box.serve(files_in(root))


@pytest.mark.parametrize("target", WRITERS)
@pytest.mark.parametrize("layout", STATES)
def test_each_byte_once_in_any_layout(served, layout, target):
    box, root, server = served
    WRITERS[target](STATES[layout], root / target)
    size = sum(file.stat().st_size for file in root.rglob("*") if file.is_file())
    local, remote = lens("analyze", root / target), box.analyze(f"{server.url}/{target}", "--num-workers", 3)
    assert remote.code == 0 and remote.checkpoint["tensors"] == local.checkpoint["tensors"]
    assert remote.checkpoint["coverage"]["bytes_checksummed"] == local.checkpoint["coverage"]["bytes_checksummed"] > 0
    assert server.sent <= size + SLACK and len(server.requests) <= 30
    assert f"in {len(server.requests)} requests" in remote.stderr


@pytest.mark.parametrize("writer", [save_file, torch.save])
@pytest.mark.parametrize("quantize", [as_fp8, as_gptq])
def test_quantized_weights_are_decoded_from_the_same_fetch(served, quantize, writer):
    box, root, server = served
    writer(quantize(transformer(width=512, layers=3)), root / "m.bin")
    local, remote = lens("analyze", root / "m.bin"), box.analyze(f"{server.url}/m.bin", "--num-workers", 3)
    weights = remote.checkpoint["quantized_weights"]
    assert weights == local.checkpoint["quantized_weights"] and all(weight["metrics"] for weight in weights)
    assert remote.code == 0 and server.sent <= (root / "m.bin").stat().st_size + SLACK and len(server.requests) <= 30


@pytest.mark.parametrize("target", ["m.safetensors", *WRITERS])
def test_only_selected_tensors_are_fetched(served, target):
    box, root, server = served
    state = STATES["plain"]
    WRITERS.get(target, save_file)(state, root / target)
    run = box.analyze(f"{server.url}/{target}", "--include", "**.q_proj.weight")
    assert run.checkpoint["coverage"]["tensors_read"] == 3
    assert server.sent <= sum(t.nbytes for name, t in state.items() if "q_proj" in name) + SLACK


def test_one_view_of_a_shared_buffer_is_fetched_alone(served):
    box, root, server = served
    torch.save(STATES["views-of-one-buffer"], root / "m.pth")
    assert box.analyze(f"{server.url}/m.pth", "--include", "part1.*").code == 0
    assert server.sent <= 4 * 10**6 + SLACK


def test_diff_of_two_remote_checkpoints_verifies_a_transposition(served):
    box, root, server = served
    base = STATES["plain"] | {"big.weight": noise(1600, 1600, seed=9)}
    save_file(base, root / "base.safetensors")
    WRITERS["zstd/"](base | {"big.weight": base["big.weight"].T.contiguous()}, root / "other")
    size = sum(file.stat().st_size for file in root.rglob("*") if file.is_file())
    command = [LENS, "diff", f"{server.url}/base.safetensors", f"{server.url}/other/", "--allow", "transposed"]
    done = subprocess.run(command, env={name: str(value) for name, value in box.env.items()}, capture_output=True)
    assert done.returncode == 0 and b"transposed" in done.stdout
    assert server.sent <= size + 2 * base["big.weight"].nbytes + 2 * SLACK
