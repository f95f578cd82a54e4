"""Holes, constant runs and untrained rows, each beside the healthy thing that it resembles."""

import random

import pytest
import torch
from safetensors.torch import save_file
from support import SEED, lens, noise, overwrite, safetensors_layout, save_sharded, transformer

UP = "model.layers.2.mlp.up_proj.weight"
EMBED = "model.embed_tokens.weight"
PAGE = 4096
floats = pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)


class Model:
    def __init__(self, folder):
        self.path, self.config = folder / "m.safetensors", folder / "rules.yaml"
        self.configure("{}")

    def configure(self, options):
        self.config.write_text(f"version: 1\nextends: [lens:runs]\nanalyzers: {{runs: {options}}}\n")

    def save(self, state):
        save_file(state, self.path)
        self.layout = safetensors_layout(self.path)
        return self

    def page_in(self, name, pages=1):
        return (self.layout[name]["begin"] // PAGE + pages) * PAGE

    def touched(self, start, length):
        entries = sorted(self.layout.items(), key=lambda item: item[1]["begin"])
        return [name for name, entry in entries if entry["begin"] < start + length and start < entry["end"]]

    def analyze(self, *args):
        run = lens("analyze", self.path, "--config", self.config, *args)
        assert run.report, run.stderr
        return run

    def findings(self, *args):
        """The packed weights of these tests have no scales, which is noted, and is not what they are about."""
        return [f for f in self.analyze(*args).report["findings"] if f["rule"] != "undecoded-scheme"]

    def assert_hole(self, start, length):
        overwrite(self.path, start, bytes(length))
        (finding,) = self.findings()
        assert (finding["rule"], finding["severity"]) == ("zero-run", "error")
        assert (finding["offset"], finding["length"]) == (start, length)
        assert finding["tensors"] == self.touched(start, length) and finding["file"].endswith(self.path.name)


@pytest.fixture
def model(tmp_path):
    return Model(tmp_path)


def kept(*shape, share, seed=1):
    """Weights of which a share is left, at random."""
    return noise(*shape, seed=seed).where(torch.rand(shape, generator=torch.Generator().manual_seed(seed)) < share, 0)


def filled(tensor, index, value=0):
    tensor[index] = value
    return tensor


def codes(*shape, dtype=torch.int32):
    info = torch.iinfo(dtype)
    return torch.randint(info.min, info.max, shape, dtype=dtype, generator=torch.Generator().manual_seed(SEED))


@floats
@pytest.mark.parametrize("name", [UP, EMBED])
def test_one_page_is_a_hole_and_less_is_not(model, dtype, name):
    start = model.save(transformer(dtype)).page_in(name, 3)
    overwrite(model.path, start, bytes(PAGE - 64))
    assert not model.analyze().findings("zero-run")
    model.assert_hole(start, PAGE)


@floats
def test_holes_are_found_across_blocks_slabs_and_tensors(model, dtype):
    row, block, slab = 1000, 65 * 1000, 2097 * 1000
    state = {"a.weight": noise(4300, row), "b.bias": noise(48, seed=1), "c.weight": noise(300, 72, seed=2)}
    state |= {"d.weight": noise(3, 70_000, seed=3), "e.weight": noise(64, 64, 3, 3, seed=4)}
    model.save({name: (tensor + tensor.sign() * 1e-3).to(dtype) for name, tensor in state.items()})
    clean, width, rng = model.path.read_bytes(), dtype.itemsize, random.Random(SEED)
    begin = {name: entry["begin"] for name, entry in model.layout.items()}
    edges = [begin["a.weight"] + width * element for element in (block, 7 * block, slab, 2 * slab)]
    edges += [begin["b.bias"], begin["c.weight"], begin["d.weight"], begin["d.weight"] + 65536 * width]
    edges += [begin["e.weight"], len(clean)]
    for edge in edges * 2:
        length = rng.choice([PAGE, PAGE + 8 * rng.randrange(4000), 8 * rng.randrange(PAGE, 10 * PAGE)])
        start = min(edge - rng.choice([8, length - 8, 8 * rng.randrange(1, length // 8)]), len(clean) - length)
        start = max(start, begin["a.weight"] + 200)
        overwrite(model.path, start, bytes(length))
        alone, together = model.findings("--num-workers", 1), model.findings("--num-workers", 4)
        found = [(f["rule"], f["offset"], f["length"], f["tensors"]) for f in alone]
        assert found == [("zero-run", start, length, model.touched(start, length))]
        assert together == alone
        overwrite(model.path, start, clean[start : start + length])


@floats
def test_tail_of_whole_rows_and_tensors_is_a_hole(model, dtype):
    model.save(transformer(dtype)).assert_hole(model.path.stat().st_size - 2**19, 2**19)


def test_file_with_only_its_header_is_one_hole(model):
    start = model.save(transformer()).layout["lm_head.weight"]["begin"]
    model.assert_hole(start, model.path.stat().st_size - start)


@pytest.mark.parametrize("row", [256, 250])
def test_pages_give_away_a_hole_that_fills_rows(model, row):
    """The padding puts rows of 1 KiB on pages, and rows of 1,000 bytes within an element or two of them."""
    state = {"a.bias": noise(500), "b.weight": noise(512, row)}
    state["a.bias"] = noise(500 + (1024 - model.save(state).layout["b.weight"]["begin"]) % PAGE // 4)
    model.save(state).assert_hole(model.page_in("b.weight", 2), 4 * PAGE)


@pytest.mark.parametrize(
    ("name", "make"),
    [
        ("proj.weight", lambda: kept(512, 512, share=0.5)),
        ("optimizer.state.0.exp_avg", lambda: noise(512, 512)),
        ("proj.qweight", lambda: codes(512, 512)),
        ("flat_param", lambda: noise(200_000)),
    ],
)
def test_other_data_needs_a_hole_to_keep_to_pages(model, name, make):
    start = model.save({"a.bias": noise(10), name: make()}).page_in(name, 5)
    overwrite(model.path, start + 100, bytes(2 * PAGE - 200))
    assert not model.findings()
    overwrite(model.path, start, bytes(2 * PAGE))
    (finding,) = model.findings()
    assert finding["rule"] == "zero-run" and abs(finding["offset"] - start) <= 40


def test_holes_of_one_tensor_are_one_finding(model):
    start = model.save(transformer()).page_in(UP)
    for i in range(12):
        overwrite(model.path, start + 3 * i * PAGE, bytes(PAGE))
    (finding,) = model.findings()
    assert finding["offset"] == start and f"12 holes in this tensor, of {12 * PAGE} bytes" in finding["message"]


def test_hole_names_its_shard(model, tmp_path):
    shard = tmp_path / "m" / save_sharded(transformer(), tmp_path / "m", save_file)[UP]
    start = safetensors_layout(shard)[UP]["begin"] + 1000
    overwrite(shard, start, bytes(9000))
    (finding,) = lens("analyze", tmp_path / "m", "--config", model.config).report["findings"]
    assert finding["file"].endswith(shard.name) and (finding["offset"], finding["index"]) == (start, [1, 122])


def test_hole_spans_zip_headers_and_names_tied_tensors(model):
    a, b = noise(64, 128), noise(64, 128, seed=1)
    a.view(-1)[-700:], b.view(-1)[:700] = 0, 0
    torch.save({"a.weight": a, "a.bias": torch.zeros(64), "b.weight": b, "c.weight": b}, model.path)
    (finding,) = model.findings()
    assert finding["tensors"] == ["a.weight", "a.bias", "b.weight", "c.weight"]
    data = model.path.read_bytes()[finding["offset"] - 4 : finding["offset"] + finding["length"] + 4]
    assert data.startswith(a.view(-1)[-701:].numpy().tobytes()) and data.endswith(b.view(-1)[:701].numpy().tobytes())


def test_checksum_speaks_for_a_hole(model):
    torch.save({"proj.weight": noise(512, 512)}, model.path)
    overwrite(model.path, 5 * PAGE, bytes(4 * PAGE))
    assert [finding["rule"] for finding in model.findings()] == ["checksum-mismatch"]


def test_run_in_a_transposed_view_has_no_byte_range(model):
    torch.save({"proj.weight": filled(noise(512 * 512), slice(700, 9000)).view(512, 512).T.contiguous().T}, model.path)
    (finding,) = model.findings()
    assert (finding["rule"], finding["index"], finding["length"]) == ("zero-run", [1, 188], None)


def healthy_zeros():
    every = slice(None)
    two_of_four = noise(256, 512, 4)
    return {
        "rows.weight": filled(noise(512, 512), slice(100, 164)),
        "last_rows.weight": filled(noise(512, 512), slice(400, None)),
        "heads.weight": filled(noise(64, 8192), (every, slice(1024, 4096))),
        "corner.weight": filled(noise(512, 8192), (slice(7, 10), slice(1000, 4000))),
        "padded.weight": filled(filled(noise(512, 520), slice(480, None)), (every, slice(512, None))),
        "conv.weight": filled(noise(64, 256, 3, 3), [3, 4, 40]),
        "conv_inputs.weight": filled(noise(16, 1024, 3, 3), (every, slice(100, 900))),
        "pointwise.weight": filled(noise(64, 2048, 1, 1), 9),
        "pruned.weight": filled(kept(512, 512, share=0.5), slice(30, 60)),
        "sparse.weight": kept(512, 512, share=0.001),
        "two_of_four.weight": two_of_four.scatter(2, two_of_four.abs().argsort()[..., :2], 0).flatten(1),
        "identity.weight": torch.eye(2100),
        "triangle.weight": noise(2100, 2100).tril(),
        "causal_mask": torch.ones(2100, 2100).tril(),
        "qkv.bias": filled(noise(3 * 4096), slice(4096, 8192)),
        "position.weight": filled(filled(noise(16, 4096), 0, 1), (0, slice(2048))),
        "x.lora_A.weight": noise(8, 4096),
        "x.lora_B.weight": torch.zeros(4096, 8),
        "y.a.bias": torch.zeros(4096),
        "y.b.bias": torch.zeros(4096),
        "y.b.weight": torch.zeros(128, 128),
        "y.c.weight": filled(noise(128, 128), (0, 0)),
        "optimizer.state.0.exp_avg": filled(noise(512, 512), slice(3, 500)),
        "optimizer.state.1.exp_avg": torch.zeros(512, 512),
        "optimizer.state.1.exp_avg_sq": torch.zeros(512, 512),
        **{f"z.layers.{i}.{part}.weight": torch.zeros(64, 64) for i in range(3) for part in ("o_proj", "down_proj")},
    }


@floats
def test_healthy_zeros_are_quiet(model, dtype):
    state = {name: tensor.to(dtype) for name, tensor in healthy_zeros().items()}
    state["q.qweight"] = filled(codes(512 * 512), slice(1000, 9000)).view(512, 512)
    assert model.save(state).findings() == []
    torch.save(state, model.path)
    assert model.findings() == []


@floats
def test_constant_run(model, dtype):
    state = transformer(dtype)
    state[UP][100:140] = 0.5
    state["model.norm.weight"] = torch.ones(8192, dtype=dtype)
    state["fill.weight"] = torch.full((128, 128), 0.5, dtype=dtype)
    state["steps.weight"] = torch.arange(1, 5).repeat_interleave(5000).view(125, 160).to(dtype)
    assert model.save(state).findings() == []
    state[UP].view(-1)[12_000:18_000] = 0.5
    (finding,) = model.save(state).findings()
    assert (finding["rule"], finding["severity"], finding["tensors"]) == ("constant-run", "warning", [UP])
    start = model.layout[UP]["begin"] + 12_000 * dtype.itemsize
    assert (finding["offset"], finding["length"]) == (start, 6000 * dtype.itemsize)


@pytest.mark.parametrize(("rows", "fires"), [(slice(8, 24), False), (slice(100, None), True), (slice(None), False)])
def test_packed_weight_full_of_eights(model, rows, fires):
    state = {"proj.qweight": filled(codes(256, 512), rows, 0x88888888 - 2**32), "proj.scales": noise(16, 512).abs()}
    findings = model.save(state).findings()
    assert [(f["rule"], "0x88888888" in f["message"]) for f in findings] == [("constant-run", True)] * fires


@floats
def test_dead_rows(model, dtype):
    state = transformer(dtype)
    state[EMBED][0], state[EMBED][5:9, :-1], state[UP][5:9] = 0, 0, 0
    state[EMBED][20:30] *= 1e-3
    assert model.save(state).findings() == []
    state[EMBED][500:530] *= 1e-20
    state[EMBED][900:] *= 0
    (finding,) = model.save(state).findings()
    assert (finding["rule"], finding["severity"], finding["tensors"]) == ("dead-rows", "info", [EMBED])
    assert finding["message"].startswith("131 of 1000") and finding["message"].endswith("ids 0, 500-529, 900-999")


@floats
def test_extent_of_foreign_bytes(model, dtype):
    state = transformer(dtype)
    state[UP].view(-1)[[700, 703, 720, 730]] = torch.tensor([-3e4, float("nan"), float("inf"), 900]).to(dtype)
    state["lm_head.weight"][3:] = float("nan")
    tensors = model.save(state).analyze().tensors
    assert tensors["lm_head.weight"]["metrics"]["far_count"] == 997 * 128
    assert [tensors[UP]["metrics"][name] for name in ("far_count", "first_far_index", "last_far_index")] == [
        3,
        700,
        720,
    ]
    assert tensors[EMBED]["metrics"]["far_count"] is None


def test_options(model):
    overwrite(model.path, model.save(transformer()).page_in(UP), bytes(1024))
    model.configure("{shortest_bytes: 1024}")
    assert model.analyze().flagged("zero-run") == {UP}
    model.configure("{shortest_bytes: 0}")
    run = lens("analyze", model.path, "--config", model.config)
    assert run.code > 1 and "'shortest_bytes' is 0" in run.stderr
