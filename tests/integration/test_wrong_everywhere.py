"""A model that is wrong in every layer is one error. Arrays that only look so are none."""

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from support import SEED, as_float64, lens, noise, transformer
from torch import nn

RULE = "implausible-weights"


@pytest.fixture
def analyze(tmp_path):
    def run(state, *args):
        save_file({name: tensor.contiguous() for name, tensor in state.items()}, tmp_path / "m.safetensors")
        return lens("analyze", tmp_path / "m.safetensors", *args)

    return run


def fresh(make):
    torch.manual_seed(SEED)
    return dict(make().state_dict())


def mlp():
    return fresh(lambda: nn.Sequential(nn.Linear(20, 64), nn.ReLU(), nn.Linear(64, 10)))


def cnn():
    blocks = lambda: [m for c in (3, 16, 16) for m in (nn.Conv2d(c, 16, 3), nn.BatchNorm2d(16), nn.ReLU())]  # noqa: E731
    return fresh(lambda: nn.Sequential(*blocks(), nn.Linear(16, 10)))


def flax():
    shapes = {"kernel": (48, 48), "bias": (48,)}
    return {
        f"params.Dense_{i}.{leaf}": noise(*shape, std=0.2, seed=i) for i in range(3) for leaf, shape in shapes.items()
    }


def lora():
    pairs = {"lora_A": (8, 64), "lora_B": (64, 8)}
    return {f"layers.{i}.q.{half}.weight": noise(*shape, seed=i) for i in range(3) for half, shape in pairs.items()}


def recommender():
    return {"user_embedding.weight": noise(90, 32), "item_embedding.weight": noise(70, 32, seed=1)}


def llama():
    return transformer(layers=3, width=64)


def changed(state, change):
    return {name: change(tensor) if tensor.is_floating_point() else tensor for name, tensor in state.items()}


def swapped(dtype):
    return lambda t: t.to(dtype).view(torch.uint8).reshape(-1, dtype.itemsize).flip(1).view(dtype).reshape(t.shape)


def random_bytes(dtype):
    return lambda t: torch.randint(256, (t.numel() * dtype.itemsize,), dtype=torch.uint8).view(dtype).reshape(t.shape)


FAULTS = {
    "times a million": (lambda t: t * 1e6, "scale was lost"),
    "times a million in F16": (lambda t: (t * 1e6).half(), "scale was lost"),
    "times 1e12": (lambda t: t * 1e12, "scale was lost"),
    "times 1e-6": (lambda t: t * 1e-6, "stay within"),
    "all 0.5": (lambda t: torch.full_like(t, 0.5), "single value"),
    "all -3": (lambda t: torch.full_like(t, -3).bfloat16(), "single value"),
    "BF16 labelled F16": (lambda t: t.bfloat16().view(torch.float16), "BF16 bits are labelled F16"),
    "BF16 read as F16 and widened": (lambda t: t.bfloat16().view(torch.float16).float(), "BF16 bits are labelled F16"),
    "F16 labelled BF16": (lambda t: t.half().view(torch.bfloat16), "F16 bits are labelled BF16"),
    "widened BF16 in the other byte order": (lambda t: swapped(torch.float32)(t.bfloat16()), "byte order"),
}
for kind in (torch.float32, torch.bfloat16, torch.float16):
    FAULTS[f"random {kind}"] = (random_bytes(kind), "random bytes")
    FAULTS[f"swapped {kind}"] = (swapped(kind), "byte order")


@pytest.mark.parametrize("model", [llama, mlp, cnn, flax, lora, recommender])
@pytest.mark.parametrize("fault", FAULTS)
def test_one_cause_is_one_error(analyze, model, fault):
    change, words = FAULTS[fault]
    run = analyze(changed(model(), change))
    assert (run.code, [finding["rule"] for finding in run.alarms]) == (1, [RULE])
    assert words in run.alarms[0]["message"]


@pytest.mark.parametrize("model", [llama, mlp, cnn, flax, lora, recommender])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_the_same_models_are_quiet_when_whole(analyze, model, dtype):
    assert analyze(changed(model(), lambda t: t.to(dtype))).alarms == []


@pytest.mark.parametrize("fault", ["times a million", "all 0.5", "BF16 labelled F16"])
def test_matrices_of_any_name_count_in_layers(analyze, fault):
    assert analyze(changed(matrices(lambda t: t * 0.02, "blocks.{}.mix", 4), FAULTS[fault][0])).findings(RULE)


def test_one_sign_excuses_only_counts(analyze):
    assert analyze(changed(llama(), lambda t: t + 1000)).findings(RULE)
    assert analyze(matrices(lambda t: (t * 1000).abs().round())).alarms == []


def test_a_deep_model_has_less_room(analyze):
    assert analyze(changed(llama(), lambda t: t * 1e3)).findings(RULE)
    assert analyze(changed(mlp(), lambda t: t * 1e2)).alarms == []


@pytest.mark.parametrize("fault", ["times a million", "times 1e-6", "all 0.5", "BF16 labelled F16"])
def test_only_the_wrong_one_of_two_models_is_blamed(analyze, fault):
    wrong = {f"vae.{name}": tensor for name, tensor in changed(llama(), FAULTS[fault][0]).items()}
    healthy = {f"unet.{name}": tensor for name, tensor in transformer(width=32).items()}
    (finding,) = analyze(healthy | wrong).alarms
    assert (finding["rule"], set(finding["tensors"])) == (RULE, set(wrong))


def matrices(make, pattern="layers.{}.fc.weight", count=20):
    return {pattern.format(i): make(noise(64, 64, std=1, seed=i)) for i in range(count)}


def with_dead_units(tensor):
    tensor[24:] *= 1e-30
    return tensor.bfloat16()


HEALTHY = {
    "statistics": lambda: llama() | {"cmvn_stats": noise(2, 81, std=3e4), "cov": noise(64, 64, std=5e4)},
    "a data set": lambda: {"x_train": noise(500, 40, std=5e4), "x_test": noise(99, 40, std=5e4, seed=1)},
    "embedded data": lambda: {"train_embeddings": noise(99, 40, std=5e4), "embeddings": noise(9, 40, std=5e4)},
    "timestamps": lambda: {"times": noise(50, 2).double() + 1.7e9},
    "logits": lambda: matrices(lambda t: t * 30, "logits.{}"),
    "activations": lambda: matrices(lambda t: t * 300, "layers.{}.output"),
    "constant arrays": lambda: {"a": torch.ones(9, 9), "b": torch.full((9, 9), 0.5)},
    "optimizer state": lambda: matrices(lambda t: t * 1e-9, "optimizer.state.{}.exp_avg"),
    "FP8 codes": lambda: matrices(lambda t: (t * 90).to(torch.float8_e4m3fn)),
    "codes in floats": lambda: (
        matrices(lambda t: (t * 30).round()) | {f"layers.{i}.fc.weight_scale": torch.tensor(1e-3) for i in range(20)}
    ),
    "binary weights": lambda: matrices(torch.sign),
    "clipped latent weights": lambda: matrices(lambda t: (t * 2.5).clamp(-1, 1).half()),
    "pruning masks": lambda: matrices(lambda t: (t > 0).float()),
    "weights of unit variance": lambda: matrices(torch.Tensor.half),
    "a mapping network": lambda: matrices(lambda t: t * 100, "mapping.fc{}.weight", 8),
    "dead units": lambda: matrices(lambda t: with_dead_units(t * 0.02)),
    "a regression on prices": lambda: {"linear.weight": noise(1, 80, std=5e4), "linear.bias": torch.tensor([2e5])},
    "a tiny model": lambda: {"a.weight": torch.ones(2, 2), "b.weight": torch.ones(1, 2)},
}


@pytest.mark.parametrize("case", HEALTHY)
def test_healthy_look_alike(analyze, case):
    run = analyze(HEALTHY[case]())
    assert (run.code, run.alarms) == (0, [])


def test_a_collapsed_branch_has_only_vanished(analyze):
    run = analyze(llama() | matrices(lambda t: t * 1e-40, "branch.{}.fc.weight"))
    assert (run.code, [finding["rule"] for finding in run.alarms]) == (0, ["vanished-layer"])


def test_coefficients_are_on_the_scale_of_their_data(tmp_path):
    import joblib
    from sklearn.linear_model import Ridge

    samples = noise(200, 40, std=1).numpy()
    joblib.dump(Ridge().fit(samples, samples[:, :8] * 1e6), tmp_path / "m.joblib")
    assert lens("analyze", tmp_path / "m.joblib").alarms == []


def test_measures_agree_with_numpy(analyze):
    state = {f"fc{i}.weight": noise(41, 50 + i, std=10.0**-i, seed=i).half() for i in range(3)}
    state["fc1.weight"][::3] = 0
    state["fc3.weight"] = torch.full((8, 8), 2.0).half()
    magnitudes = [np.abs(as_float64(tensor)) for tensor in state.values()]
    quartiles = [np.quantile(m[m > 0], [0.25, 0.75], method="inverted_cdf") for m in magnitudes]
    octaves = [np.log2(upper / lower) for lower, upper in quartiles]
    p99s = [np.quantile(m, 0.99, method="inverted_cdf") for m in magnitudes]
    tensors = analyze(state).tensors
    assert [tensors[name]["metrics"]["octaves"] for name in state] == pytest.approx(octaves)
    expected = dict(
        matrices=4, p99=np.median(p99s), peak_p99=max(p99s), octaves=np.median(octaves), constant_share=0.25
    )
    assert {key: tensors["fc0.weight"]["metrics"][f"network_{key}"] for key in expected} == pytest.approx(expected)
