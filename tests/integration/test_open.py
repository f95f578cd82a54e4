"""`ckpt_lens.open` gives what the real loaders give, and never values that it knows to be wrong."""

import gc
import multiprocessing
import os
import random
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import ckpt_lens
import gguf
import numpy as np
import pytest
import torch
from builders import as_fp8, cut, folder_with, write_gguf
from safetensors.torch import load_file, save_file
from servers import SECRET, Reply, files_in
from support import LENS, SEED, flip_lowest_bit, lens, noise, overwrite, save_sharded, transformer
from test_every_format import ARRAYS, LARGE
from writers import WRITERS

ROOT = Path(__file__).parents[2]
Q = "model.layers.1.self_attn.q_proj.weight"


def assert_same(got, expected):
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape) and not got.flags.writeable
    np.testing.assert_array_equal(got, expected)


def children():
    return {pid for task in Path("/proc/self/task").iterdir() for pid in (task / "children").read_text().split()}


def open_sandboxed(box, address):
    env = {name: str(value) for name, value in box.env.items()} | {"LENS_EXECUTABLE": str(ckpt_lens.executable())}
    with mock.patch.dict(os.environ, env, clear=True):
        return ckpt_lens.open(address)


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_in_any_order(tmp_path, name):
    arrays = ARRAYS | LARGE
    WRITERS[name](arrays, tmp_path / name)
    with ckpt_lens.open(tmp_path / name) as checkpoint:
        assert sorted(checkpoint) == sorted(arrays) and checkpoint.losses == []
        for tensor in random.Random(f"{SEED} {name}").sample(2 * list(arrays), 2 * len(arrays)):
            assert_same(checkpoint[tensor].values, arrays[tensor])


def test_every_dtype_and_layout(tmp_path):
    values = noise(6, 10, std=3)
    native = [torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64, torch.uint16, torch.uint32]
    native += [torch.uint64, torch.float16, torch.float32, torch.float64]
    widened = [torch.bfloat16, torch.float8_e4m3fn, torch.float8_e5m2, torch.float8_e4m3fnuz, torch.float8_e5m2fnuz]
    state = {str(dtype)[6:]: values.abs().to(dtype) for dtype in native + widened}
    state |= {
        str(dtype)[6:]: torch.complex(values, -values.flip(0)).to(dtype)
        for dtype in [torch.chalf, torch.cfloat, torch.cdouble]
    }
    state |= {"huge": torch.tensor([2**62 + 1]), "scalar": torch.tensor(1.5), "empty": torch.zeros(0, 4)}
    state |= {"special": torch.tensor([np.nan, np.inf, -np.inf]).bfloat16(), "expanded": values[0].expand(3, 10)}
    state |= {"transposed": noise(2100, 1100).bfloat16().T, "stepped": values[1::2, ::3], "wide": noise(2, 2**21 + 5)}
    torch.save(state, tmp_path / "m.pth")
    with ckpt_lens.open(tmp_path / "m.pth") as checkpoint:
        for name, tensor in state.items():
            wider = torch.float32 if tensor.dtype in widened else torch.cfloat if tensor.dtype == torch.chalf else None
            assert_same(checkpoint[name].values, tensor.to(dtype=wider).numpy())
            assert checkpoint[name].shape == tuple(tensor.shape)


@pytest.mark.parametrize("kind", ["Q8_0", "Q4_0", "Q5_1", "BF16"])
def test_gguf_as_its_own_library_decodes_it(tmp_path, kind):
    path = write_gguf(tmp_path / "m.gguf", layers=1, kind=gguf.GGMLQuantizationType[kind])
    with ckpt_lens.open(path) as checkpoint:
        for tensor in gguf.GGUFReader(path).tensors:
            assert_same(checkpoint[tensor.name].values, gguf.quants.dequantize(tensor.data, tensor.tensor_type))
        assert checkpoint["token_embd.weight"].dtype == kind and checkpoint.documents["gguf"]["llama.block_count"] == 1


def test_a_quantized_weight_and_its_parts(tmp_path):
    state = transformer(layers=2)
    stored = as_fp8(state)
    with ckpt_lens.open(folder_with(tmp_path, stored, {"hidden_size": 128})) as checkpoint:
        assert set(checkpoint) == set(state) and checkpoint.config == {"hidden_size": 128}
        weight = checkpoint[Q]
        assert (weight.dtype, weight.scheme, weight.bucket, weight.layer) == ("F8_E4M3", "fp8", "kernel", 1)
        assert_same(weight.values, (stored[Q].float() * stored[Q + "_scale"]).numpy())
        assert set(weight.parts) == {Q, Q + "_scale"}
        assert_same(weight.parts[Q].values, stored[Q].float().numpy())
        assert_same(checkpoint[Q + "_scale"].values, stored[Q + "_scale"].numpy())


def test_rank_files_give_whole_tensors():
    fixtures = ROOT / "tests/fixtures/ranks"
    with ckpt_lens.open(fixtures / "verl/global_step_4/actor") as checkpoint:
        for name, tensor in load_file(fixtures / "verl.safetensors").items():
            assert_same(checkpoint[name].values, tensor.float().numpy())


@pytest.mark.parametrize("name", ["m.safetensors", "m.pth", "flat.pth", "m.gguf", "m.npz", "dcp"])
def test_one_remote_tensor_fetches_about_that_tensor(tmp_path, box, name):
    flat = noise(16, 1024, 1024)
    arrays = {f"layers.{i}.weight": part.numpy() for i, part in enumerate(flat)}
    if name == "flat.pth":  # views of one storage, which has one checksum
        torch.save(dict(zip(arrays, flat, strict=True)), tmp_path / name)
    else:
        WRITERS[name]({key: array.copy() for key, array in arrays.items()}, tmp_path / name)
    server = box.serve(files_in(tmp_path))
    with open_sandboxed(box, f"{server.url}/{name}{'/' * (name == 'dcp')}") as checkpoint:
        headers = server.sent
        assert_same(checkpoint["layers.7.weight"].values, arrays["layers.7.weight"])
    assert headers < 2 << 20 and server.sent - headers < 1.15 * arrays["layers.7.weight"].nbytes


def test_what_cannot_be_opened(tmp_path, box):
    (tmp_path / "page.safetensors").write_text("<html><title>Sign in</title></html>")
    before = children()
    for target, words in ("absent", "absent"), ("page.safetensors", "not-a-checkpoint"):
        with pytest.raises(ckpt_lens.CouldNotCheck, match=words):
            ckpt_lens.open(tmp_path / target)
    with pytest.raises(TypeError, match="no_such_option"):
        ckpt_lens.open(tmp_path, no_such_option=1)
    with pytest.raises(ckpt_lens.CredentialsError) as refused:
        open_sandboxed(box, f"{box.serve(lambda request: Reply(403)).url}/m.safetensors?token={SECRET}")
    assert SECRET not in str(refused.value) and children() == before


def test_damage_raises_and_spares_the_other_tensors(tmp_path):
    state = transformer(layers=2)
    torch.save(state, tmp_path / "m.pth")
    assert flip_lowest_bit(tmp_path / "m.pth", state[Q])
    with ckpt_lens.open(tmp_path / "m.pth") as checkpoint:
        for _ in range(2):
            with pytest.raises(ckpt_lens.CouldNotCheck, match="checksum"):
                np.sum(checkpoint[Q].values)
        assert_same(checkpoint["lm_head.weight"].values, state["lm_head.weight"].numpy())

    shard_of = save_sharded(state, tmp_path / "shards", save_file)
    (tmp_path / "shards" / shard_of[Q]).unlink()
    with pytest.warns(UserWarning, match=shard_of[Q]):
        checkpoint = ckpt_lens.open(tmp_path / "shards")
    assert set(checkpoint) == set(state)
    with pytest.raises(ckpt_lens.CouldNotCheck, match="damaged or missing"):
        np.sum(checkpoint[Q].values)
    assert_same(checkpoint["lm_head.weight"].values, state["lm_head.weight"].numpy())


@pytest.mark.parametrize("change", [cut, lambda path: overwrite(path, 9000, b"new")])
def test_a_file_that_changes_while_it_is_open(tmp_path, change):
    path = folder_with(tmp_path, transformer(layers=2)) / "model.safetensors"
    os.utime(path, (0, 0))
    with ckpt_lens.open(path) as checkpoint, pytest.raises(ckpt_lens.CouldNotCheck, match="changed"):
        change(path)
        np.sum(checkpoint[Q].values)


def test_a_tensor_past_the_budget(tmp_path):
    with ckpt_lens.open(folder_with(tmp_path, transformer(layers=2)), tensor_memory=100 / 2**20) as checkpoint:
        with pytest.raises(ckpt_lens.CouldNotCheck, match="500.0 KiB as F32.*100.0 KiB at once.*--tensor-memory"):
            np.sum(checkpoint["lm_head.weight"].values)
        assert len([checkpoint[name].values for name in checkpoint if "self_attn" in name]) == 8


def test_arrays_outlive_their_checkpoint_and_take_few_descriptors(tmp_path):
    state = {f"w{i}": noise(400, 400, seed=i) for i in range(150)}
    before, descriptors = children(), len(os.listdir("/proc/self/fd"))
    with ckpt_lens.open(folder_with(tmp_path, state)) as checkpoint, ThreadPoolExecutor(4) as threads:
        rows = dict(zip(state, threads.map(lambda name: checkpoint[name].values[3], state), strict=True))
        assert len(os.listdir("/proc/self/fd")) < descriptors + 70
        del rows["w0"]
    assert children() == before
    for name, row in rows.items():
        assert_same(row, state[name][3].numpy())
    with pytest.raises(ckpt_lens.CouldNotCheck, match="is closed"):
        np.sum(checkpoint["w0"].values)
    assert_same(ckpt_lens.open(tmp_path)["w1"].values, state["w1"].numpy())
    gc.collect()
    assert children() == before


def test_reading_goes_on_after_ctrl_c(tmp_path, box):
    state = {f"w{i}": noise(1024, 1024, seed=i) for i in range(3)}
    save_file(state, tmp_path / "m.safetensors")
    is_armed, was_interrupted = threading.Event(), threading.Event()

    def answer(request):
        if is_armed.is_set():
            is_armed.clear()
            signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)
            was_interrupted.wait(30)
        return files_in(tmp_path)(request)

    before = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    with open_sandboxed(box, f"{box.serve(answer).url}/m.safetensors") as checkpoint:
        is_armed.set()
        with pytest.raises(KeyboardInterrupt):
            np.sum(checkpoint["w1"].values)
        was_interrupted.set()
        for name in "w2", "w1", "w0":
            assert_same(checkpoint[name].values, state[name].numpy())
    signal.signal(signal.SIGUSR1, before)


def test_a_forked_process_is_refused(tmp_path):
    state = transformer(layers=2)

    def read():
        with pytest.raises(ckpt_lens.CouldNotCheck, match="each process"):
            np.sum(checkpoint[Q].values)
        checkpoint.close()

    with ckpt_lens.open(folder_with(tmp_path, state)) as checkpoint:
        worker = multiprocessing.get_context("fork").Process(target=read)
        worker.start()
        worker.join()
        assert worker.exitcode == 0
        assert_same(checkpoint[Q].values, state[Q].numpy())


def test_an_array_does_not_change_under_a_forked_process(tmp_path):
    context = multiprocessing.get_context("fork")
    has_read_all, means = context.Event(), context.SimpleQueue()

    def work(values):
        has_read_all.wait(30)
        means.put(values.mean())

    state = {f"w{i}": torch.full((512, 512), float(i)) for i in range(4)}
    with ckpt_lens.open(folder_with(tmp_path, state)) as checkpoint:
        for tensor in checkpoint.values():
            context.Process(target=work, args=[np.asarray(tensor)]).start()
        has_read_all.set()
    assert sorted(means.get() for _ in state) == [0, 1, 2, 3]
    for worker in context.active_children():
        worker.join()


def test_it_needs_no_torch_and_stays_out_of_the_help():
    script = "import ckpt_lens, sys; assert 'numpy' not in sys.modules; c = ckpt_lens.open(sys.argv[1]);"
    script += "[tensor.values for tensor in c.values()]; assert 'torch' not in sys.modules"
    command = [sys.executable, "-W", "error", "-c", script, ROOT / "examples/demo/clean.pth"]
    done = subprocess.run(command, capture_output=True, env=os.environ | {"PYTHONPATH": ROOT / "sdk/python"})
    assert (done.returncode, done.stderr) == (0, b"")
    for words in ["--help"], ["--generate", "man"], ["--generate", "bash"]:
        assert "python-open" not in subprocess.check_output([LENS, *words], text=True)
    assert "ckpt_lens.open" in lens("python-open", ROOT / "examples/demo/clean.pth").stderr
