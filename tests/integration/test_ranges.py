"""What a download does to a range of bytes: repeats it, shifts it, zeroes a page, or starts over."""

import random

import gguf
import numpy as np
import pytest
import torch
from builders import as_fp8, as_gptq, folder_with, quiet, write_gguf
from safetensors.torch import save_file
from support import SEED, lens, noise, overwrite, safetensors_layout, transformer

UP, DOWN = "model.layers.2.mlp.up_proj.weight", "model.layers.2.mlp.down_proj.weight"
EMBEDDING = "model.embed_tokens.weight"
DTYPES = {
    "F32": lambda t: t,
    "BF16": torch.Tensor.bfloat16,
    "F16": torch.Tensor.half,
    "widened BF16": lambda t: t.bfloat16().float(),
    "widened F16": lambda t: t.half().float(),
}


def saved(tmp_path, dtype="BF16", **options):
    state = {name: DTYPES[dtype](t) for name, t in transformer(**{"width": 256} | options).items()}
    save_file(state, path := tmp_path / "m.safetensors")
    return path, safetensors_layout(path)


def touched(layout, begin, end):
    return {name for name, entry in layout.items() if entry["begin"] < end and begin < entry["end"]}


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("source", "distance"), [(DOWN, 4096), (DOWN, 1236), (UP, 65536), (UP, 70_004), ("3", 8192)])
def test_a_range_that_stands_twice(tmp_path, dtype, source, distance):
    path, layout = saved(tmp_path, dtype)
    source = UP.replace("2", "3") if source == "3" else source
    target, length = layout[UP]["begin"] + 200_100, 65536
    origin = layout[source]["begin"] + 200_100 - distance
    overwrite(path, target, path.read_bytes()[origin : origin + length])
    run = lens("analyze", path)
    (finding,) = run.alarms
    assert (run.code, finding["rule"], set(finding["tensors"])) == (1, "repeated-range", {UP, source})
    start = target if finding["tensors"][0] == UP else origin
    assert start <= finding["offset"] < finding["offset"] + finding["length"] <= start + length + 8


def test_a_range_over_many_tensors_is_one_finding(tmp_path):
    path, layout = saved(tmp_path)
    origin, target = layout[DOWN]["begin"] + 300_000, layout[DOWN.replace("2", "4")]["begin"] + 300_000 + 4096
    overwrite(path, target, path.read_bytes()[origin : origin + 1_200_000])
    run = lens("analyze", path)
    assert {name for name in touched(layout, target, target + 1_200_000) if "proj.w" in name} <= run.flagged(
        "repeated-range"
    )
    assert len(run.findings("repeated-range")) == 1


@pytest.mark.parametrize(("quantize", "codes"), [(as_gptq, UP.replace("weight", "qweight")), (as_fp8, UP)])
def test_a_range_of_codes_that_stands_twice(tmp_path, quantize, codes):
    path = folder_with(tmp_path, quantize(transformer(width=512, layers=3))) / "model.safetensors"
    begin = safetensors_layout(path)[codes]["begin"]
    overwrite(path, begin + 200_000, path.read_bytes()[begin + 68_928 : begin + 134_464])
    assert codes in lens("analyze", path).flagged("repeated-range")


def test_one_block_that_was_served_over_and_over(tmp_path):
    state = transformer(width=256)
    values = state[UP].view(-1)
    values[50_000:150_000] = values[45_900:50_000].repeat(25)[:100_000]
    (finding,) = lens("analyze", folder_with(tmp_path, state)).alarms
    assert finding["rule"] == "repeated-range" and finding["size"] > 350_000


@pytest.mark.parametrize("first", [0, 2000])
def test_a_range_that_takes_all_of_a_tensor(tmp_path, first):
    state, name = transformer(width=256), "model.layers.1.self_attn.q_proj.weight"
    state[name].view(-1)[first:] = state[UP].view(-1)[1000 : 1000 + 65536 - first]
    assert lens("analyze", folder_with(tmp_path, state)).flagged("repeated-range") == {name, UP}


def partly_trained(tensor):
    return torch.cat([tensor[:100], tensor[100:] + noise(*tensor[100:].shape, seed=77)])


COPIES = {
    "an average": lambda state: {"ema." + name: tensor.clone() for name, tensor in state.items()},
    "a copy that was trained in part": lambda state: {"teacher." + UP: partly_trained(state[UP])},
    "a head with new tokens": lambda state: {"lm_head.weight": partly_trained(state[EMBEDDING])},
    "a draft model's tokens": lambda state: {"draft.lm_head.weight": state[EMBEDDING][300:700].clone()},
    "a fused matrix beside its parts": lambda state: {
        "fused.weight": torch.cat([state[UP], state[UP.replace("2", "3")]])
    },
    "a flat parameter beside its views": lambda state: {"flat_param": torch.cat([t.flatten() for t in state.values()])},
    "experts cut from a dense layer": lambda state: {
        f"model.layers.2.mlp.experts.{i}.up_proj.weight": part.clone() for i, part in enumerate(state[UP].chunk(4))
    },
    "experts one step after they were copied": lambda state: {
        "model.layers.2.mlp.experts.up_proj": (state[UP].float() + noise(8, 1024, 256, std=1e-6)).bfloat16()
    },
    "experts that share some units of a dense layer": lambda _: {
        f"model.layers.2.mlp.experts.{i}.up_proj.weight": noise(1024, 256, seed=400)[150 * i : 150 * i + 256].clone()
        for i in range(5)
    },
    "tiled input channels": lambda _: {
        f"stem{i}.conv.weight": noise(320, channels, 7, 7, seed=300 + i).repeat(1, 2, 1, 1)
        for i, channels in enumerate([3, 3, 4, 7])
    },
    "optimizer state": lambda state: {f"optimizer.state.{i}.exp_avg": state[UP].roll(40 * i, 0) for i in range(3)},
    "a table of sines": lambda state: {
        "model.pe.weight": (torch.arange(2048.0)[:, None] * 0.9 ** torch.arange(256.0)).sin()
    },
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("kind", COPIES)
def test_copies_by_design_are_quiet(tmp_path, kind, dtype):
    state = transformer(dtype, width=256)
    state |= {name: tensor.to(dtype) for name, tensor in COPIES[kind](state).items()}
    run = lens("analyze", folder_with(tmp_path, state))
    assert quiet(run), run.alarms


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_stretch_that_lost_a_byte(tmp_path, dtype):
    path, layout = saved(tmp_path, dtype)
    at = layout[UP]["begin"] + 100_000
    overwrite(path, at, path.read_bytes()[at + 1 : at + 16385])
    run = lens("analyze", path)
    (finding,) = run.alarms
    assert (run.code, finding["rule"], finding["tensors"]) == (1, "shifted-range", [UP])
    assert "a byte was lost" in finding["message"]
    assert abs(finding["offset"] - at) < 64 and abs(finding["length"] - 16384) < 128


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("share", [0.1, 0.8])
def test_a_byte_lost_from_the_file_is_one_finding_beside_the_cut(tmp_path, dtype, share):
    path, layout = saved(tmp_path, dtype)
    data = path.read_bytes()
    at = int(share * len(data))
    path.write_bytes(data[:at] + data[at + 1 :])
    run = lens("analyze", path)
    assert sorted(f["rule"] for f in run.alarms) == ["shifted-range", "truncated"]
    assert {name for name in touched(layout, at, len(data)) if "proj.w" in name} <= run.flagged("shifted-range")
    assert run.flagged("shifted-range") <= touched(layout, at, len(data))


def test_a_byte_lost_from_a_gguf(tmp_path):
    data = (path := write_gguf(tmp_path / "m.gguf")).read_bytes()
    path.write_bytes(data[:1_400_000] + data[1_400_001:])
    assert sorted(f["rule"] for f in lens("analyze", path).alarms) == ["shifted-range", "truncated"]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_codes_that_were_widened_are_no_shift(tmp_path, dtype):
    state = {name: t.to(dtype) for name, t in as_fp8(transformer()).items()}
    assert not lens("analyze", folder_with(tmp_path, state)).findings("shifted-range")


def test_random_bytes_are_no_shift(tmp_path):
    path, layout = saved(tmp_path, "F16")
    overwrite(path, layout[UP]["begin"] + 4096, random.Random(SEED).randbytes(200_000))
    assert [f["rule"] for f in lens("analyze", path).alarms] == ["non-finite"]


def padded_to_pages(path):
    """Pads the header, so that the tensors and their rows begin on pages."""
    data = path.read_bytes()
    end = 8 + int.from_bytes(data[:8], "little")
    header = data[8:end] + b" " * (-end % 4096)
    path.write_bytes(len(header).to_bytes(8, "little") + header + data[end:])
    return path


def in_matrices(state):
    """Without the token tables, whose last page may be padding."""
    return {name: tensor for name, tensor in state.items() if "proj.weight" in name}


FILES = {
    "BF16": lambda at: saved(at, layers=2)[0],
    "rows of a page": lambda at: padded_to_pages(
        folder_with(at, {f"layers.{i}.fc.weight": noise(64, 1024, seed=i) for i in range(3)}) / "model.safetensors"
    ),
    "rows within a page": lambda at: padded_to_pages(
        folder_with(at, in_matrices(transformer(layers=2))) / "model.safetensors"
    ),
    "GPTQ": lambda at: folder_with(at, as_gptq(transformer(width=256, layers=2))) / "model.safetensors",
    "FP8": lambda at: folder_with(at, as_fp8(transformer(width=256, layers=2))) / "model.safetensors",
    "Q4_0": lambda at: write_gguf(at / "m.gguf", 2, kind=gguf.GGMLQuantizationType.Q4_0),
    "Q5_1": lambda at: write_gguf(at / "m.gguf", 2, kind=gguf.GGMLQuantizationType.Q5_1),
    "Q8_0": lambda at: write_gguf(at / "m.gguf", 2),
}


@pytest.mark.parametrize("kind", FILES)
def test_a_zeroed_page_wherever_it_falls(tmp_path, kind):
    data = (path := FILES[kind](tmp_path)).read_bytes()
    assert quiet(lens("analyze", path))
    missed = []
    count = len(data) // 4096
    for page in random.Random(SEED).sample(range(3, count), 40):
        overwrite(path, page * 4096, bytes(4096))
        if (run := lens("analyze", path)).code != 1:
            missed.append((page, [f["rule"] for f in run.report["findings"]]))
        overwrite(path, page * 4096, data[page * 4096 : (page + 1) * 4096])
    assert missed == []


@pytest.mark.parametrize("share", [0.02, 0.5, 0.999])
@pytest.mark.parametrize("kind", ["BF16", "Q8_0"])
def test_a_partial_download_before_the_whole_file(tmp_path, kind, share):
    whole = (path := FILES[kind](tmp_path)).read_bytes()
    partial = int(share * len(whole))
    path.write_bytes(whole[:partial] + whole)
    run = lens("analyze", path)
    (finding,) = run.alarms
    assert (run.code, finding["offset"]) == (1, partial) and "partial download" in finding["message"]
    assert f"last {len(whole)} bytes" in finding["advice"]


@pytest.mark.parametrize("name", ["m.pth", "m.npz"])
def test_a_partial_download_before_a_whole_archive(tmp_path, name):
    state, path = transformer(), tmp_path / name
    torch.save(state, path) if name == "m.pth" else np.savez(path, **state)
    whole = path.read_bytes()
    path.write_bytes(whole[: len(whole) // 3] + whole)
    run = lens("analyze", path)
    (finding,) = run.alarms
    assert run.code == 1 and "partial download" in finding["message"], finding["message"]
