"""The metrics of the stats and corruption analyzers, against float64 NumPy."""

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from support import as_float64, assert_reads, lens, noise, transformer

NAN, INF = float("nan"), float("inf")
BYTE_FLOATS = [
    torch.float8_e4m3fn,
    torch.float8_e5m2,
    torch.float8_e4m3fnuz,
    torch.float8_e5m2fnuz,
    torch.float8_e8m0fnu,
]


@pytest.fixture
def analyze(tmp_path):
    def run(state, *args):
        torch.save(state, tmp_path / "m.pth")
        return lens("analyze", tmp_path / "m.pth", *args)

    return run


def first(mask):
    return int(mask.argmax()) if mask.any() else None


def assert_places(metrics, values):
    values = values.ravel()
    finite = np.isfinite(values)
    assert metrics["first_nan_index"] == first(np.isnan(values))
    assert metrics["first_non_finite_index"] == first(~finite)
    assert metrics["max_abs_index"] == (np.where(finite, np.abs(values), -1).argmax() if finite.any() else None)


def assert_summary(summary, tensors):
    each = [values[np.isfinite(values)] for values in map(as_float64, tensors)]
    pooled, norms = np.concatenate(each), [np.linalg.norm(values) for values in each]
    assert summary["mean"] == pytest.approx(pooled.mean(), abs=1e-6 * pooled.std())
    assert summary["std"] == pytest.approx(pooled.std(), rel=1e-6)
    for percent in (1, 5, 50, 95, 99):
        assert summary[f"p{percent}"] == pytest.approx(np.percentile(pooled, percent), rel=0.01)
    assert summary["median_layer_variance"] == pytest.approx(np.median([values.var() for values in each]), rel=1e-6)
    assert summary["median_layer_norm"] == pytest.approx(np.median(norms), rel=1e-6)
    assert summary["iqr_layer_norm"] == pytest.approx(np.subtract(*np.percentile(norms, [75, 25])), rel=1e-6)


def test_every_8_bit_pattern(analyze):
    patterns = torch.randperm(256, generator=torch.Generator().manual_seed(0)).to(torch.uint8).repeat(21)
    state = {str(dtype): patterns.clone().view(dtype) for dtype in BYTE_FLOATS}
    run = analyze(state)
    assert_reads(run, state)
    for name, tensor in state.items():
        assert_places(run.tensors[name]["metrics"], as_float64(tensor))


def test_integers_over_their_whole_range(analyze):
    random, state = np.random.default_rng(0), {}
    for dtype in (np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32, np.int64, np.uint64):
        limits = np.iinfo(dtype)
        state[dtype.__name__] = torch.from_numpy(random.integers(limits.min, limits.max, 9001, dtype, endpoint=True))
    assert_reads(analyze(state), state)


@pytest.mark.parametrize("dtype", [torch.complex32, torch.complex64, torch.complex128])
def test_complex_numbers_are_measured_by_modulus(analyze, dtype):
    values = torch.complex(noise(5000, std=1), noise(5000, std=1, seed=1))
    values[17], values[40] = complex(1, INF), complex(NAN, 0)
    stored = values.to(dtype)
    modulus = stored.to(torch.complex128).abs().numpy()
    finite = modulus[np.isfinite(modulus)]
    metrics = analyze({"z": stored}).tensors["z"]["metrics"]
    assert (metrics["nan_count"], metrics["inf_count"]) == (1, 1)
    assert [metrics[name] for name in ("mean", "std", "max")] == pytest.approx(
        [finite.mean(), finite.std(), finite.max()], rel=1e-6
    )
    assert_places(metrics, modulus)


@pytest.mark.parametrize("scale", [1e300, 1e-300])
def test_doubles_whose_squares_do_not_fit(analyze, scale):
    unit = noise(70_001, std=1).double()
    run = analyze({"fc.weight": (unit * scale)[None]})
    metrics = run.tensors["fc.weight"]["metrics"]
    assert metrics["std"] / scale == pytest.approx(unit.numpy().std(), rel=1e-6)
    assert metrics["l2_norm"] / scale == pytest.approx(unit.norm().item(), rel=1e-6)
    assert metrics["p99_abs"] / scale == pytest.approx(np.quantile(unit.abs(), 0.99), rel=5e-3)
    assert run.checkpoint["global"]["std"] / scale == pytest.approx(unit.numpy().std(), rel=1e-6)


def test_edges_of_f32(analyze):
    state = {
        "subnormal": noise(5000, std=1) * 1e-41,
        "partly_subnormal": noise(5000, std=1) * 1e-37,
        "largest": torch.full((300,), torch.finfo(torch.float32).min),
        "outlier_first": torch.cat([torch.tensor([1e8]), noise(100_000) + 1]),
    }
    assert_reads(analyze(state), state)


def test_undefined_metrics_are_null(analyze):
    tensors = analyze(
        {"empty": torch.zeros(0, 3), "nans": torch.full((5,), NAN)}, "--config", "lens:non-finite"
    ).tensors
    defined = {name: {k: v for k, v in t["metrics"].items() if v is not None} for name, t in tensors.items()}
    assert defined["empty"] == {"nan_count": 0, "inf_count": 0}
    places = {"first_nan_index": 0, "first_non_finite_index": 0}
    assert defined["nans"] == {"nan_count": 5, "inf_count": 0, "sparsity": 0} | places


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_a_tensor_of_several_slabs(analyze, dtype):
    tensor = noise(2300, 2001).to(dtype)
    tensor[1100, 5], tensor[2200, 7], tensor[1200, 1], tensor[2299, 2000] = -INF, NAN, -512, 512
    runs = [analyze({"w": tensor}, "--num-workers", workers) for workers in (1, 3)]
    assert runs[0].stdout == runs[1].stdout
    assert_reads(runs[0], {"w": tensor})
    metrics = runs[0].tensors["w"]["metrics"]
    assert_places(metrics, as_float64(tensor))
    assert metrics["gap_count"] == 2
    assert metrics["gap_floor"] == pytest.approx(tensor[tensor.abs() < 1].abs().max().item(), rel=5e-3)
    assert metrics["gap_ratio"] == pytest.approx(512 / metrics["gap_floor"])


def test_summaries_cover_the_right_tensors(analyze):
    dtypes = [torch.float32, torch.bfloat16, torch.float16, torch.float64]
    weights = {name: (t + 0.01).to(dtypes[i % 4]) for i, (name, t) in enumerate(transformer().items())}
    weights["model.layers.0.mlp.up_proj.weight"][3, :9] = NAN
    del weights["lm_head.weight"]
    buffers = {"bn1.running_mean": noise(64, std=50) + 200, "bn2.running_mean": noise(64, std=9) + 70}
    uncounted = {"lm_head.weight": weights["model.embed_tokens.weight"], "model.position_ids": torch.arange(512)[None]}
    run = analyze(weights | buffers | uncounted)
    assert_summary(run.checkpoint["global"], weights.values())
    assert_summary(run.checkpoint["buckets"]["buffer"], buffers.values())
    assert_summary(run.checkpoint["buckets"]["kernel"], [t for n, t in weights.items() if n.endswith("proj.weight")])
    assert_summary(run.checkpoint["components"]["mlp"], [t for n, t in weights.items() if ".mlp." in n])


def test_summaries_leave_out_what_was_not_read(tmp_path):
    state = transformer()
    save_file(state, tmp_path / "m.safetensors")
    run = lens("analyze", tmp_path / "m.safetensors", "--include", "**.input_layernorm.weight")
    assert_summary(run.checkpoint["global"], [t for name, t in state.items() if "input_layernorm" in name])


def test_trend_is_that_of_the_other_layers(analyze):
    scales = [0.01 * 1.5**layer for layer in range(10)]
    state = {f"layers.{i}.fc.weight": torch.full((4, 4), scale) for i, scale in enumerate(scales)}
    state["layers.4.fc.weight"] *= 1000
    tensors = analyze(state | {"head.weight": noise(4, 4)}).tensors
    assert [tensors[name]["metrics"]["trend_rms"] for name in state] == pytest.approx(scales, rel=1e-5)
    assert [tensors[name]["metrics"]["is_end_layer"] for name in state] == [1] + [0] * 8 + [1]
    assert tensors["head.weight"]["metrics"]["trend_rms"] is None


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16, torch.float16, *BYTE_FLOATS[:4]])
def test_first_negative_value_of_a_variance(analyze, dtype):
    values = torch.ones(70_000)
    values[[3, 5, 66_000, 69_000]] = torch.tensor([-0.0, -NAN, -0.25, -2])
    tensors = analyze({"bn.running_var": values.to(dtype), "bn.running_mean": values.to(dtype).clone()}).tensors
    assert tensors["bn.running_var"]["metrics"]["first_negative_index"] == 66_000
    assert tensors["bn.running_mean"]["metrics"]["first_negative_index"] is None


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_a_flipped_bit_is_undone_exactly(analyze, dtype):
    state, originals = {}, {}
    for i, std in enumerate([0.1, 0.02, 1e-3, 2e-5]):  # the last is subnormal in F16
        tensor = state[f"w{i}"] = noise(999, std=std, seed=i).to(dtype)
        at = int(tensor.abs().float().argsort()[500])
        originals[f"w{i}"] = (8 * dtype.itemsize - 2, tensor[at].item())
        tensor.view(torch.uint8)[(at + 1) * dtype.itemsize - 1] ^= 0x40
    metrics = {name: tensor["metrics"] for name, tensor in analyze(state).tensors.items()}
    assert {name: (m["flipped_bit"], m["unflipped_value"]) for name, m in metrics.items()} == originals
