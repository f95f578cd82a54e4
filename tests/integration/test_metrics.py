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
    assert (
        defined["nans"] == {"nan_count": 5, "inf_count": 0, "sparsity": 0, "variance_lead": 0, "rms_lead": 0} | places
    )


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


def test_a_fixed_filter_has_few_magnitudes(analyze):
    def with_levels(count):
        return ((torch.arange(900) % (count + 1)) * (-1.0) ** torch.arange(900)).view(10, 10, 3, 3)

    state = {"few": with_levels(64), "more": with_levels(65), "long": with_levels(8).view(10, 90)}
    found = {name: tensor["metrics"]["is_fixed_filter"] for name, tensor in analyze(state).tensors.items()}
    assert found == {"few": 1, "more": 0, "long": 0}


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


def metrics_of(run, name, *names):
    return [run.tensors[name]["metrics"][metric] for metric in names]


def metrics_by_name(run, *names):
    return {name: metrics_of(run, name, *names) for name in run.tensors}


def factor(a, b):
    return max(a / b, b / a)


@pytest.mark.parametrize("pattern", ["layers.{}.fc.weight", "layers.0.mlp.experts.{}.fc.weight"])
def test_ratios_to_peers(analyze, pattern):
    scales = [0.01, 0.02, 0.025, 0.9, 0.04, 0.0004, 0.07]
    state = {pattern.format(i): noise(40, 50, std=scale, seed=i) + scale / 3 for i, scale in enumerate(scales)}
    variances = np.array([as_float64(tensor).var() for tensor in state.values()])
    roots = np.array([np.sqrt(np.mean(as_float64(tensor) ** 2)) for tensor in state.values()])
    run = analyze(state)
    for i, name in enumerate(state):
        (trend,) = metrics_of(run, name, "trend_rms")
        assert (trend is None) == ("experts" in pattern)
        own, others = variances[i], np.delete(variances, i)
        typical = np.median(others)
        expected = [typical, own / max(*others, (trend or 0) ** 2), own / (trend**2 if trend else typical)]
        got = metrics_of(run, name, "peer_variance", "variance_lead", "variance_off_trend")
        assert got == pytest.approx(expected, rel=1e-5)
        own, others = roots[i], np.delete(roots, i)
        typical = np.median(others)
        trend = trend or typical
        lead = max(own / max(*others, trend), min(*others, trend) / own)
        expected = [factor(own, typical), lead, min(factor(own, typical), factor(own, trend))]
        assert metrics_of(run, name, "rms_factor", "rms_lead", "rms_off_trend") == pytest.approx(expected, rel=1e-5)


def test_a_tied_head_is_compared_with_the_matrices_and_its_embedding_is_not(analyze):
    table = noise(100, 64, std=1)
    matrices = {f"layers.{i}.fc.weight": noise(64, 64, seed=i) for i in range(3)}
    run = analyze({"embed.weight": table, **matrices, "lm_head.weight": table})
    typical, own = np.median([as_float64(matrix).var() for matrix in matrices.values()]), as_float64(table).var()
    assert metrics_of(run, "embed.weight", "peer_variance", "variance_lead") == pytest.approx([own, 1])
    assert metrics_of(run, "lm_head.weight", "peer_variance", "variance_lead") == pytest.approx(
        [typical, own / typical], rel=1e-5
    )


def test_a_lead_is_zero_if_outliers_or_the_only_peer_cause_it(analyze):
    state = {f"layers.{i}.{job}.weight": noise(64, 64, seed=ord(job)) for i in range(2) for job in "abcd"}
    state["layers.0.a.weight"][3, 4] = 50
    state["layers.0.b.weight"] /= 1000
    state["layers.0.c.weight"] *= 1000
    leads = metrics_by_name(analyze(state), "variance_lead", "rms_lead")
    assert leads["layers.0.a.weight"] == leads["layers.1.b.weight"] == [0, 0]
    peer = as_float64(state["layers.1.c.weight"])
    assert leads["layers.0.c.weight"] == pytest.approx([1e6 * peer.var() / np.mean(peer**2), 1e3], rel=1e-5)
    assert leads["layers.0.b.weight"][1] == pytest.approx(1e3, rel=1e-5)


@pytest.mark.parametrize(
    ("zeros", "is_trained", "is_live", "expected"),
    [
        (8, False, True, [8, 1, 1]),
        (4, False, True, [0, 1, 1]),
        (1, False, True, [0, 1, 0]),
        (4, True, True, [0, 0, 0]),
        (8, False, False, [0, 0, 0]),
    ],
)
def test_what_explains_a_scale_of_zeros(analyze, zeros, is_trained, is_live, expected):
    state = {f"layers.{i}.norm.weight": (1 + noise(32) * is_trained) * (i >= zeros) for i in range(8)}
    run = analyze(state | {"fc.weight": noise(32, 32) * is_live})
    assert (
        metrics_of(run, "layers.0.norm.weight", "zero_layers", "is_untrained_scale", "is_zero_start_scale") == expected
    )


def test_outliers_are_described(analyze):
    names = ["plain", "burst", "sparse", "fill", "odd_fill", "column", "flip"]
    state = {name: noise(40, 100, seed=i).half() for i, name in enumerate(names)}
    state["burst"][0, :60] = 500
    state["sparse"][:, 1:] = 0
    state["sparse"][20:] = 0
    state["fill"][0, :9] = -10_000
    state["odd_fill"][0, :9] = -9000
    state["column"][:, 7] = 300
    state["flip"][0, 0] = 2**-7 * 2**16
    run = analyze(state)
    magnitudes = {name: np.sort(np.abs(as_float64(tensor)).ravel()) for name, tensor in state.items()}
    p99 = {name: np.quantile(values, 0.99, method="inverted_cdf") for name, values in magnitudes.items()}
    bulk = {name: values[0] for name, values in metrics_by_name(run, "bulk").items()}
    assert (bulk["flip"], bulk["burst"]) == (p99["flip"], magnitudes["burst"][-61])
    assert p99["sparse"] == 0 < bulk["sparse"] == metrics_of(run, "sparse", "gap_floor")[0]
    got = metrics_by_name(run, "has_round_min", "has_large_column", "flip_ratio")
    assert [got[name] for name in ("burst", "fill", "odd_fill", "column")] == [
        [0, 0, 0],
        [1, 0, 0],
        [0, 0, 0],
        [0, 1, 0],
    ]
    assert got["flip"] == pytest.approx([0, 0, magnitudes["flip"][-1] / magnitudes["flip"][-2]])


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([[0, -INF, 0], [0, 0, 0]], [1, 1]),
        ([[1, -INF, 2], [3, 4, 5]], [1, 0]),
        ([[1, -INF, 2], [3, -INF, 5]], [1, 1]),
        ([[1, -INF, 2], [6e4, -INF, 5]], [0, 0]),
        ([[0, INF, 0], [0, INF, 0]], [0, 0]),
        ([-INF, INF], [0, 1]),
        ([-INF, INF, INF], [0, 0]),
        ([1.0, 2.0], [None, None]),
    ],
)
def test_infinities_are_described(analyze, values, expected):
    assert metrics_of(analyze({"t": torch.tensor(values)}), "t", "may_be_mask", "is_mask_or_bound") == expected


@pytest.mark.parametrize(
    ("written", "read", "expected"),
    [
        (torch.bfloat16, torch.float16, [1, 0]),
        (torch.float16, torch.bfloat16, [0, 1]),
        (torch.float16, torch.float16, [0, 0]),
    ],
)
def test_a_network_shows_whose_bits_it_has(analyze, written, read, expected):
    run = analyze({name: tensor.view(read) for name, tensor in transformer(written).items()})
    assert metrics_of(run, "lm_head.weight", "network_like_bf16", "network_like_f16") == expected


@pytest.mark.parametrize(("scale", "source"), [(1e-6, "small"), (1e-25, "large")])
def test_a_collapsed_network_has_the_reach_of_the_model(analyze, scale, source):
    stds = {"small": scale, "large": 1}
    state = {f"{net}.{i}.weight": noise(32, 32, std=std, seed=i) for net, std in stds.items() for i in range(16)}
    p99s = [np.quantile(np.abs(as_float64(state[f"{source}.{i}.weight"])), 0.99) for i in range(16)]
    assert metrics_of(analyze(state), "small.0.weight", "network_reach") == pytest.approx([max(p99s)], rel=0.02)
