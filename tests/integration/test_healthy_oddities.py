"""Each oddity of a healthy model is quiet, and the damage that looks most like it is still found."""

import json
import pickle
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from support import SEED, lens, noise, save_sharded, transformer
from torch import nn

NAN, INF = float("nan"), float("inf")
EMBED, HEAD = "model.embed_tokens.weight", "lm_head.weight"
UP, NORM = "model.layers.2.mlp.up_proj.weight", "model.layers.2.input_layernorm.weight"
BASE = transformer(width=64)
SIZES = {"num_hidden_layers": 6, "hidden_size": 64, "intermediate_size": 256, "vocab_size": 1000}


def put(tensor, index, value):
    tensor = tensor.clone()
    tensor[index] = value
    return tensor


def each(part, change, state=BASE):
    return state | {name: change(tensor) for name, tensor in state.items() if part in name}


def without(*parts, state=BASE):
    return {name: tensor for name, tensor in state.items() if not any(part in name for part in parts)}


def under(prefix, state):
    return {f"{prefix}.{name}": tensor.clone() for name, tensor in state.items()}


def beside(**extras):
    return {"model": BASE, **extras}


def causal(fill):
    return torch.full((64, 64), fill).triu(1)


def crf(fill):
    table = put(put(noise(12, 12, std=1), 10, fill), (slice(None), 11), fill)
    return BASE | {"crf.transitions": table, "crf.start_transitions": put(noise(12, std=1), 3, fill)}


def space(high):
    return {"low": -np.array(high, np.float32), "high": np.array(high, np.float32)}


SERIES = put(noise(40).double().abs(), [0, 17], NAN)
EMPTY = torch.empty(0)
UNTRAINED = each("norm", torch.ones_like, each("bias", torch.zeros_like))


def sequential(zeroed):
    torch.manual_seed(SEED)
    net = nn.Sequential(nn.Linear(16, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, 4))
    return each(f"{zeroed}.", torch.zeros_like, dict(net.state_dict()))


def e3nn(**changes):
    state = {}
    for i in range(3):
        state |= {f"{i}_mix.linear.weight": noise(80, std=1, seed=i), f"{i}_mix.linear.bias": EMPTY}
        state |= {f"{i}_gate.mul.weight": EMPTY, f"{i}_gate.mul.output_mask": torch.ones(32)}
    return state | changes


def widened(layers):
    state = dict(BASE)
    for i in layers:
        at = f"model.layers.{i}.mlp."
        state |= {at + "up_proj.weight": noise(512, 64, seed=900 + i), at + "up_proj.bias": noise(512, seed=910 + i)}
        state[at + "down_proj.weight"] = noise(64, 512, seed=920 + i)
    return state


def norms(*widths):
    return {f"layers.{i}.{leaf}": torch.ones(n) for i, n in enumerate(widths) for leaf in ("gamma", "beta")}


def blocks():
    parts = [f"blocks.{i}.{module}" for i in range(5) for module in ("edge", "node", "mix")]
    state = {f"{part}.weight": noise(16, 16, seed=i) for i, part in enumerate(parts)}
    return state | {f"{part}.bias": torch.zeros(16) for part in parts}


def predicting():
    further = transformer(layers=7, width=64, seed=1)
    layer = {name: tensor for name, tensor in further.items() if ".6." in name}
    copies = {"embed_tokens.weight": BASE[EMBED], "shared_head.head.weight": BASE[HEAD]}
    return BASE | layer, BASE | layer | under("model.layers.6", copies)


def peft(trained):
    halves = {"lora_A.weight": noise(4, 64), "lora_B.weight": torch.zeros(6, 4)}
    copy = {"lora_A.weight": noise(4, 64, seed=1), "lora_B.weight": noise(6, 4) * trained}
    return under("classifier.original_module", halves) | under("classifier.modules_to_save.default", copy)


def tiny(size):
    return {f"layers.{i}.pos.weight": noise(size, size, seed=i).sign() / (1e4 if i == 2 else 50) for i in range(6)}


def two_of_four(tensor):
    groups = tensor.reshape(-1, 4)
    return groups.scatter(1, groups.abs().argsort(1)[:, :2], 0).reshape(tensor.shape)


def convolutions(live):
    state = {f"layers.{i}.conv.weight": noise(32, 32, 3, 3, seed=i) for i in range(4)}
    return each("2.conv", lambda t: put(t, slice(live, None), 0), state)


def four_bit(filled):
    codes = (noise(512, 1024, std=6).round() + 8).clamp(0, 15).to(torch.uint8)
    packed = put(codes[:, ::2] | codes[:, 1::2] << 4, slice(0, filled), 0x88)
    return {"proj.weight_packed": packed.view(torch.int32), "proj.weight_scale": noise(512, 1).abs() + 0.01}


def nvfp4(factor):
    torch.manual_seed(SEED)
    scales = (noise(64, 4, std=9).abs() + 1).to(torch.float8_e4m3fn)
    parts = {"weight": torch.randint(256, (64, 32), dtype=torch.uint8), "weight_scale": scales}
    return under("fc", parts | {"weight_scale_2": torch.tensor(factor)})


def moments(unused):
    return beside(optimizer={"state": {0: {"exp_avg_sq": put(noise(1000, 64).square(), slice(300, 900), unused)}}})


def with_outliers(*values):
    return BASE | {UP: put(BASE[UP], (3, slice(len(values))), torch.tensor(values))}


def experts(count):
    names = [f"model.layers.{i}.mlp.experts.{e}.w{w}.weight" for i in range(2) for e in range(count) for w in (1, 2)]
    return {name: noise(8, 8, seed=100 * count + i) for i, name in enumerate(names)}


def vision(extra=lambda i: {}, count=6):
    """Blocks of two convolutions, and of what `extra` gives for each."""
    state = {}
    for i in range(count):
        block = {f"c{j}.weight": noise(32, 32, 3, 3, seed=10 * i + j) for j in (1, 2)}
        state |= under(f"block_{i}", block | extra(i))
    return state


def in_each_block(name, tensor):
    return vision(lambda _: {name: tensor})


def drawn(*shape, seed=0):
    """As nn.Linear starts."""
    return (torch.rand(shape, generator=torch.Generator().manual_seed(SEED + seed)) * 2 - 1) / shape[1] ** 0.5


def graph(*matrices):
    return {f"layers.{i}.mlp.weight": matrix for i, matrix in enumerate(matrices)}


def fourier(module):
    """Its window is half as long as the transform, so a quarter of the columns at either end is zero."""
    basis = torch.fft.rfft(torch.eye(256)).T[:, None] * nn.functional.pad(torch.hann_window(128), (64, 64))
    return vision() | under(module, {"conv_real.weight": basis.real, "conv_imag.weight": basis.imag})


def policy(inputs, factor=1):
    widths = [inputs, 128, 128, 128, 128, 8]
    state = {f"pi.{2 * i}.weight": noise(widths[i + 1], widths[i], seed=i) for i in range(5)}
    state["pi.0.weight"][:, : inputs // 4] *= 30
    return each("pi.4", lambda t: t * factor, state)


def branch_scales(module):
    def scales(i):
        gamma = noise(1, 32, 1, 1, std=0.005 if i == 2 else 0.5, seed=i)
        return {f"{module}gamma": gamma, f"{module}beta": noise(1, 32, 1, 1, seed=50 + i)}

    return vision(scales)


def peepholes(length):
    state = {f"layers.{i}.gate.peephole_weights": noise(length, std=0.7, seed=i) for i in range(6)}
    matrices = {f"layers.{i}.gate.weights": noise(40, 25, seed=i) for i in range(6)}
    return matrices | each("layers.1", lambda t: t * 7, state)


SOBEL = torch.tensor([[1.0, 0, -1], [2, 0, -2], [1, 0, -1]]).repeat(32, 1, 1, 1)
BELL = torch.exp(-(torch.arange(-3.0, 4) ** 2) / 4.5)
COUPLING = noise(9, 9, 40, std=1) * (noise(9, 9, 40, seed=1) > 0.03)
LEARNED = [noise(64, 256, std=0.5, seed=i) for i in range(3)]
COPY, WIDE = "duplicate-tensor", "exploding-variance"
LAYOUT = "irregular-structure"
# The healthy state, the damaged one, the rule that finds it, and perhaps a config.json.
CASES = {
    "zero biases": (each("bias", torch.zeros_like), each(UP, torch.zeros_like), "dead-layer"),
    "an infinite causal mask": (BASE | {"mask": causal(-INF)}, BASE | {"mask": causal(NAN)}, "non-finite"),
    "a mask of any name": (
        BASE | {"model.layers.0.self_attn.window": causal(-INF)},
        BASE | {"model.layers.0.self_attn.window": put(noise(64, 64), (3, 3), -INF)},
        "non-finite",
    ),
    "a mask that is no weight": (BASE | {"future": causal(-INF)}, BASE | {"fc.weight": causal(-INF)}, "non-finite"),
    "a large negative fill": (BASE | {"future": causal(-3.4e38)}, BASE | {"fc.weight": causal(-1e9)}, "extreme-spike"),
    "forbidden transitions": (crf(-INF), crf(INF), "non-finite"),
    "one forbidden transition": (
        {"crf.transitions": put(noise(12, 12), (1, 2), -INF)},
        {"crf.transitions": put(noise(12, 12), (1, 2), NAN)},
        "non-finite",
    ),
    "transitions in a layer": (
        BASE | {"crf.transitions.weight": put(noise(12, 12), (1, 2), -INF)},
        BASE | {"transition.fc.weight": put(noise(12, 12), (1, 2), -INF)},
        "non-finite",
    ),
    "unlikely transitions": (crf(-1e4), crf(-3e10), "extreme-spike"),
    "masked logits": (
        {"logits": put(noise(8, 500, std=4), (slice(None), 7), -INF)},
        {"logits": (-noise(8, 500, std=4e4).abs()).half()},
        "non-finite",
    ),
    "open bounds": (beside(space=space([INF, 1, INF])), beside(space=space([NAN, 1, INF])), "non-finite"),
    "the widest bounds": (
        beside(space=space([4.8, 3.4e38, 0.4, 3.4e38])),
        beside(offsets=torch.tensor([4.8, 3.4e38, 0.4, 3.4e38])),
        "extreme-spike",
    ),
    "bounds of any name": (
        beside(ceiling=torch.tensor([INF, 2.0])),
        BASE | {"model.layers.1.mixer.D": torch.tensor([INF, 2.0])},
        "non-finite",
    ),
    "bins with open ends": (
        beside(bins=torch.tensor([-INF, 0, 1, INF])),
        {"tensor": torch.tensor([0, 1, INF])},
        "non-finite",
    ),
    "suppressed tokens": (
        BASE | {"logit_bias": put(torch.zeros(1000), slice(5), -INF)},
        BASE | {"logit_bias": put(noise(1000), slice(5), -INF)},
        "non-finite",
    ),
    "one suppressed token": (
        BASE | {"final_logits_bias": put(torch.zeros(1000), 5, -INF)},
        BASE | {"fc.bias": put(torch.zeros(1000), 5, -INF)},
        "non-finite",
    ),
    "no clipping": (beside(clip_value=torch.tensor(INF)), beside(clip_value=torch.tensor(NAN)), "non-finite"),
    "a logger": (beside(logger={"kl": SERIES}), beside(logger={"weight": SERIES}), "non-finite"),
    "a log among statistics": (
        beside(stats={"loss": SERIES.nan_to_num(), "dice": SERIES}),
        beside(stats={"loss": SERIES.nan_to_num(), "mean": SERIES}),
        "non-finite",
    ),
    "a new regressor": (
        BASE | {"regressor.weight": torch.zeros(4, 64), "regressor.bias": torch.zeros(4)},
        BASE | {"regressor.weight": torch.zeros(4, 64), "regressor.bias": noise(4)},
        "dead-layer",
    ),
    "a series of validations": (beside(val_map=SERIES), beside(train_std=SERIES), "non-finite"),
    "no best loss yet": (beside(val_loss_min=np.float64(INF)), beside(logit_scale=torch.tensor(INF)), "non-finite"),
    "a sentinel of any name": (beside(to_beat=torch.tensor(INF)), beside(to_beat=torch.tensor(NAN)), "non-finite"),
    "a history": (beside(history={"dice": SERIES.numpy()}), beside(scaling={"mean": SERIES.numpy()}), "non-finite"),
    "a series of losses": (beside(val_losses=SERIES), beside(loss={"weights": SERIES}), "non-finite"),
    "a list of losses": (beside(losses=list(SERIES.clone())), beside(params=list(SERIES.clone())), "non-finite"),
    "a series beside the losses": (
        beside(train_loss=SERIES.nan_to_num(), dice=SERIES),
        beside(train_loss=SERIES[:9].nan_to_num(), center=SERIES),
        "non-finite",
    ),
    "a loss that blew up once": (
        beside(history={"loss": SERIES.nan_to_num(1e20)}),
        beside(loss={"center": SERIES.nan_to_num(1e20)}),
        "extreme-spike",
    ),
    "buffers": (
        BASE | {"position_ids": torch.arange(512.0)[None], "inv_freq": 1e6 ** -torch.linspace(0, 1, 32)},
        BASE | {"inv_freq": torch.tensor([INF, 1, 0.1])},
        "non-finite",
    ),
    "counters and RNG state": (
        beside(bn={"num_batches_tracked": torch.tensor(10**9)}, rng=torch.get_rng_state()),
        beside(bn={"running_var": torch.tensor([1, INF])}),
        "non-finite",
    ),
    "a padding row": (each(EMBED, lambda t: put(t, 0, 0)), each(EMBED, torch.zeros_like), "dead-layer"),
    "norms centred on 0": (each("norm", lambda t: t - 1), each(NORM, torch.zeros_like), "dead-layer"),
    "negative norms": (each("norm", torch.neg), each(NORM, lambda t: t * -100), "abnormal-norm"),
    "norms near 300": (each("norm", lambda t: t * 300), each(NORM, lambda t: t * 300), "abnormal-norm"),
    "a tied head": (without(HEAD), without(UP), LAYOUT, SIZES | {"tie_word_embeddings": True}),
    "pruning": (each("proj.weight", lambda t: t * (t.abs() > 0.033)), each(UP, torch.zeros_like), "dead-layer"),
    "2:4 sparsity": (each("proj.weight", two_of_four), each(UP, lambda t: two_of_four(t) * 50), "exploding-variance"),
    "an untrained model's head": (each(HEAD, torch.zeros_like, UNTRAINED), each(HEAD, torch.zeros_like), "dead-layer"),
    "an untrained model's last layer": (sequential(4), sequential(2), "dead-layer"),
    "an untrained model's first layer": (sequential(4), sequential(0), "dead-layer"),
    "a head for a new task": (
        BASE | {"classifier.weight": torch.zeros(40, 64), "classifier.bias": torch.zeros(40)},
        BASE | {"classifier.weight": torch.zeros(40, 64), "classifier.bias": noise(40)},
        "dead-layer",
    ),
    "dead channels": (convolutions(9), convolutions(0), "dead-layer"),
    "zeros and saturated codes": (four_bit(0), four_bit(200), "constant-run"),
    "NVFP4 without input_scale": (nvfp4(1e-4), nvfp4(NAN), "non-finite"),
    "moments of unused rows": (moments(0), moments(-1e-4), "negative-variance"),
    "natural outliers": (with_outliers(15, -6, 2, 0.5), with_outliers(5e4), "extreme-spike"),
    "absent parameters": (e3nn(), e3nn(**{"1_mix.linear.weight": EMPTY}), "empty-tensor"),
    "absent biases": (each("bias", lambda _: EMPTY), each("2.mlp.up_proj.bias", lambda _: EMPTY), "empty-tensor"),
    "no ZeRO-3 save": (each("bias", lambda _: EMPTY), each("proj.weight", lambda _: EMPTY), "empty-tensor"),
    "an empty queue": (BASE | {"queue": torch.empty(0, 64)}, BASE | {HEAD: torch.empty(0, 64)}, "empty-tensor"),
    "a wider run of layers": (widened([2, 3]), BASE | {UP: BASE[UP][:128]}, "config-mismatch", SIZES),
    "wider late layers": (widened([3, 4, 5]), widened(range(6)), "config-mismatch", SIZES),
    "a wider first layer": (widened([0]), widened([2]), "config-mismatch", SIZES),
    "norms that widen": (norms(8, 8, 16, 16, 32, 32, 8), norms(8, 8, 8, 4, 8, 8), LAYOUT),
    "another first block": (without("0.edge", state=blocks()), without("2.edge", state=blocks()), LAYOUT),
    "another last block": (without("4.mix", state=blocks()), without("4.mix.weight", state=blocks()), LAYOUT),
    "a prediction layer": (predicting()[1], predicting()[0], LAYOUT, SIZES),
    "late layers without keys": (
        without(*(f"{i}.self_attn.{p}" for i in (4, 5) for p in "kv")),
        without("3.self_attn.k"),
        LAYOUT,
    ),
    "a last layer without keys": (without("5.self_attn.k", "5.self_attn.v"), without("5.self_attn.v"), LAYOUT),
    "large statistics": (
        BASE | {"feature_mean": put(noise(80), 3, 6e4), "bn.running_var": put(noise(80).abs(), 3, 6e4)},
        BASE | {"feature_mean": put(noise(80), 3, 1e30)},
        "extreme-spike",
    ),
    "a column of large data": (
        {"x": put(noise(64, 200, std=1), (slice(None), 3), noise(64, std=1e3) + 5e4)},
        {"x": put(noise(64, 200, std=1), (3, 3), 5e4)},
        "extreme-spike",
    ),
    "tiny tensors": (tiny(2), tiny(16), "abnormal-norm"),
    "repeated key heads": (
        each("k_proj", lambda t: t[:32].view(2, 16, 64).repeat_interleave(2, 0).flatten(0, 1)),
        each("k_proj", lambda _: BASE["model.layers.0.self_attn.k_proj.weight"].clone()),
        "duplicate-tensor",
    ),
    "new token rows": (
        each(EMBED, lambda t: put(t, slice(900, None), t.mean(0))),
        each(EMBED, lambda t: put(t, slice(900, None), NAN)),
        "non-finite",
    ),
    "an unused original": (peft(1), peft(0), "untrained-adapter"),
    "a second copy": (
        BASE | under("model_1", BASE) | under("model_2", BASE) | under("ema", BASE),
        BASE | under("model_1", BASE | {UP: BASE[UP.replace(".2.", ".3.")]}),
        "duplicate-tensor",
        SIZES,
    ),
    "a second model": (
        BASE | under("model_1", transformer(layers=8)) | under("transformer", transformer(layers=2, width=32)),
        without(".5.") | under("model_1", transformer(layers=3, width=32)),
        LAYOUT,
        SIZES,
    ),
    "a second mixture": (
        experts(4) | under("model_1", experts(2)),
        experts(3) | under("model_1", experts(2)),
        LAYOUT,
        {"num_local_experts": 4},
    ),
    "a last block of another kind": (without("5.c2", state=vision()), without("3.c2", state=vision()), LAYOUT),
    "uneven convolutions": (
        each("3.c1", lambda t: t * 10, vision()),
        each("3.c1", lambda t: t * 30, vision()),
        WIDE,
    ),
    "a faint convolution": (
        each("3.c1", lambda t: t / 10, vision()),
        each("3.c1", lambda t: t / 30, vision()),
        "abnormal-norm",
    ),
    "uneven steps of a sequence": (policy(111, 6), policy(111, 30), WIDE),
    "uneven short vectors": (peepholes(25), peepholes(2048), WIDE),
    "features with units of their own": (policy(111), policy(128), "odd-slice"),
    "an edge filter": (in_each_block("edge.weight", SOBEL), in_each_block("edge.weight", noise(32, 1, 3, 3)), COPY),
    "a blur": (in_each_block("low.kernel", BELL[:, None] * BELL), in_each_block("low.kernel", noise(7, 7)), COPY),
    "many small filters": (
        {f"edge{i}.weight": SOBEL / 100 for i in range(5)} | {"fc.weight": LEARNED[0] * 4},
        {f"edge{i}.weight": noise(32, 1, 3, 3, seed=i) for i in range(5)} | {"fc.weight": LEARNED[0] * 4},
        WIDE,
    ),
    "a setting that the model holds too": (
        {"config.shift": noise(2, 89), "model.rescale.shift": noise(2, 89)},
        {"model.center.shift": noise(2, 89), "model.rescale.shift": noise(2, 89)},
        COPY,
    ),
    "a table in every block": (
        in_each_block("coupling", COUPLING),
        vision(lambda i: {"coupling": noise(9, 9, 40, seed=max(i, 1))}),
        COPY,
    ),
    "a table in two modules": (
        vision() | {"short.bank": COUPLING[0], "long.bank": COUPLING[0].clone()},
        vision() | {"short.bank": COUPLING[0], "long.mixer": COUPLING[0].clone()},
        COPY,
    ),
    "a layer that its block holds too": (
        vision(lambda i: {"conv.c1.weight": noise(32, 32, 3, 3, seed=10 * i + 1)}),
        vision(lambda i: {"conv.c3.weight": noise(32, 32, 3, 3, seed=10 * i + 1)}),
        COPY,
    ),
    "an old policy": (
        {"fc.weight": LEARNED[0], "old_fc.weight": LEARNED[0].clone()},
        {"fc.weight": LEARNED[0], "value_fc.weight": LEARNED[0].clone()},
        COPY,
    ),
    "a layer that no gradient reached": (
        graph(*LEARNED[:2], drawn(64, 256)),
        graph(*LEARNED[:2], LEARNED[2] / 14),
        "abnormal-norm",
    ),
    "the only layer that learned": (
        graph(drawn(64, 256), LEARNED[0], drawn(64, 256, seed=1)),
        graph(drawn(64, 256), drawn(64, 256, seed=2) * 14, drawn(64, 256, seed=1)),
        WIDE,
    ),
    "a Fourier basis": (fourier("front.stft"), fourier("front.stft_encoder"), "dead-slice"),
    "no reference energies": (
        vision() | {"atomref.weight": torch.zeros(100, 1)},
        vision() | {"atoms.weight": torch.zeros(100, 1)},
        "dead-layer",
    ),
    "noise that was not drawn yet": (
        vision() | {"noisy.weight_mu": LEARNED[0], "noisy.weight_epsilon": torch.zeros(64, 256)},
        vision() | {"noisy.weight_mu": torch.zeros(64, 256), "noisy.weight_epsilon": LEARNED[0]},
        "dead-layer",
    ),
    "a blank observation": (
        vision() | {"old_obs": torch.zeros(16, 24)},
        vision() | {"old_obs": torch.full((16, 24), NAN)},
        "non-finite",
    ),
    "a profiler's counts": (
        vision(lambda i: {} if i == 2 else {"total_ops": torch.zeros(1)}),
        vision(lambda i: {} if i == 2 else {"temperature": torch.ones(1)}),
        LAYOUT,
    ),
    "scales of branches": (branch_scales(""), branch_scales("inner."), "abnormal-norm"),
}


@pytest.mark.parametrize("case", CASES)
def test_oddity_is_quiet_and_damage_is_not(tmp_path, case):
    healthy, damaged, rule, *config = CASES[case]

    def analyze(state):
        if not config:
            torch.save(state, tmp_path / "m.pt")
            return lens("analyze", tmp_path / "m.pt")
        save_file({name: tensor.clone() for name, tensor in state.items()}, tmp_path / "model.safetensors")
        (tmp_path / "config.json").write_text(json.dumps(config[0]))
        return lens("analyze", tmp_path)

    run = analyze(healthy)
    assert (run.code, run.alarms) == (0, [])
    assert {finding["rule"] for finding in analyze(damaged).alarms} == {rule}


def test_logged_nan_and_a_new_head_are_noted(tmp_path):
    torch.save({"model": each(HEAD, torch.zeros_like, UNTRAINED), "history": {"loss": SERIES}}, tmp_path / "m.pt")
    run = lens("analyze", tmp_path / "m.pt")
    assert (run.flagged("logged-nan"), run.flagged("zero-initialized")) == ({"history.loss"}, {f"model.{HEAD}"})


def test_a_network_of_pickled_objects_that_widens(tmp_path):
    def analyze(last_gain):
        layers = []
        for i, (inputs, width) in enumerate([(1, 8), (8, 8), (8, 16), (16, 16), (16, 32)]):
            norm = {"beta": noise(width, seed=i).numpy(), "gamma": noise(width, seed=9 + i).numpy() + 1}
            layers += [SimpleNamespace(weights=noise(inputs, width, 3, 3, seed=i).numpy()), SimpleNamespace(**norm)]
        layers[-1].gamma[3] = last_gain
        (tmp_path / "m.pkl").write_bytes(pickle.dumps(SimpleNamespace(layers=layers), protocol=2))
        return lens("analyze", tmp_path / "m.pkl")

    run = analyze(1)
    assert (run.code, run.alarms, len(run.tensors)) == (0, [], 15)
    assert analyze(NAN).flagged("non-finite") == {"layers.9.gamma"}


def test_very_uneven_shards(tmp_path):
    weight_map = save_sharded(BASE, tmp_path, save_file)
    first, second, third = sorted(set(weight_map.values()))
    shards = {first: {NORM: BASE[NORM]}, second: without(NORM, UP), third: {UP: BASE[UP]}}
    for file, state in shards.items():
        save_file(state, tmp_path / file)
    weight_map = {name: file for file, state in shards.items() for name in state}
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": weight_map}))
    assert lens("analyze", tmp_path).alarms == []
    (tmp_path / first).write_bytes((tmp_path / first).read_bytes()[:-8])
    assert lens("analyze", tmp_path).findings("truncated")


def test_other_models_and_side_files_of_a_folder(tmp_path):
    other = transformer(layers=8, width=32, seed=1)
    dense = {"linear.weight": noise(32, 64), "linear.bias": noise(32)}
    files = {"model": BASE, "model_1": BASE, "model_2": other, "2_Dense/model": dense, "3_Dense/model": dense}
    for name, state in (files | {"encoder/model": without("model.norm", state=other)}).items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        save_file(state, tmp_path / f"{name}.safetensors")
    (tmp_path / "config.json").write_text(json.dumps(SIZES))
    torch.save({"shadow_params": list(BASE.values())}, tmp_path / "ema.pt")
    (tmp_path / "history.pkl").write_bytes(pickle.dumps({"dice": [NAN] + [0.5] * 5000, "beta": SERIES.numpy()}))
    np.savez(tmp_path / "stats.npz", mean=noise(80, std=3e4).numpy(), val_loss=SERIES.numpy())
    run = lens("analyze", tmp_path)
    assert (run.code, run.alarms) == (0, []) and {"history.beta", "stats.val_loss"} <= run.flagged("logged-nan")
    np.savez(tmp_path / "stats.npz", mean=SERIES.numpy())
    save_file({name: tensor * 1e6 for name, tensor in dense.items()}, tmp_path / "2_Dense/model.safetensors")
    assert {(finding["rule"], *sorted(finding["tensors"])) for finding in lens("analyze", tmp_path).alarms} == {
        ("non-finite", "stats.mean"),
        ("implausible-weights", "2_Dense.linear.bias", "2_Dense.linear.weight"),
    }
