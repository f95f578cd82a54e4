"""`lens drift` on runs that are really trained, and on made-up ones with known faults."""

import csv
import subprocess

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from support import LENS, SEED, as_float64, lens, noise, transformer
from torch import nn

Q = "model.layers.1.self_attn.q_proj.weight"
DRIFT_RULES = ("frozen-tensor", "drift-jump", "diverged")
WIDTH, VOCABULARY, USED_TOKENS = 32, 200, 24


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
        self.attn = nn.ModuleDict({f"{p}_proj": nn.Linear(WIDTH, WIDTH) for p in "qkvo"})
        self.mlp = nn.Sequential(nn.Linear(WIDTH, 2 * WIDTH), nn.GELU(), nn.Linear(2 * WIDTH, WIDTH))

    def forward(self, x):
        normed = self.norm1(x)
        q, k, v = (self.attn[f"{p}_proj"](normed) for p in "qkv")
        x = x + self.attn["o_proj"](nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True))
        return x + self.mlp(self.norm2(x))


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed_tokens = nn.Embedding(VOCABULARY, WIDTH)
        self.layers = nn.Sequential(*(Block() for _ in range(3)))
        self.lm_head = nn.Linear(WIDTH, VOCABULARY)
        nn.init.zeros_(self.lm_head.bias)

    def forward(self, tokens):
        return self.lm_head(self.layers(self.embed_tokens(tokens)))


def train(folder, kind, seed, saves=range(0, 61, 10), frozen=None, blow_up=None, dtype=torch.float32):
    """Learns to add each token to the one before, with a warm-up. After step `blow_up`, the rate is 50 times higher."""
    torch.set_num_threads(1)
    torch.manual_seed(SEED * 100 + seed)
    model = Model().to(dtype)
    if frozen is not None:
        model.layers[frozen].requires_grad_(False)
    rate = {"adam": 1e-3, "sgd": 0.02}[kind]
    optimizer = torch.optim.AdamW(model.parameters()) if kind == "adam" else torch.optim.SGD(model.parameters(), 1, 0.9)
    for step in range(max(saves) + 1):
        if step in saves:
            torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict()}, folder / f"step_{step}.pt")
        is_blown = blow_up is not None and step >= blow_up
        optimizer.param_groups[0]["lr"] = rate * min(1, (step + 1) / 20) * (50 if is_blown else 1)
        tokens = torch.randint(USED_TOKENS, (8, 8))
        targets = (tokens[:, 1:] + tokens[:, :-1]) % USED_TOKENS
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(tokens)[:, 1:].flatten(0, 1), targets.flatten()).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()


def drift_findings(run):
    return [(f["rule"], f["checkpoint"].rsplit("/")[-1]) for f in run.alarms if f["rule"] in DRIFT_RULES]


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("kind", ["adam", "sgd"])
def test_names_the_frozen_layer_and_the_blow_up_once_each(tmp_path, kind, seed):
    train(tmp_path, kind, seed, frozen=1, blow_up=30)
    run = lens("drift", tmp_path)
    assert drift_findings(run) == [("frozen-tensor", "step_10.pt"), ("diverged", "step_40.pt")]
    assert run.flagged("frozen-tensor") == {f"model.layers.1.{name}" for name in Block().state_dict()}


@pytest.mark.parametrize("kind", ["adam", "sgd"])
@pytest.mark.parametrize(
    "options",
    [{"seed": 0}, {"seed": 1, "saves": [0, 1, 2, 4, 8, 60, 61, 90]}, {"seed": 2, "dtype": torch.bfloat16}],
    ids=["even", "uneven", "bf16"],
)
def test_is_quiet_on_a_healthy_run(tmp_path, kind, options):
    train(tmp_path, kind, **options)
    run = lens("drift", tmp_path)
    assert (run.code, run.alarms) == (0, [])
    assert run.report["drift"]["last_healthy"] == run.report["drift"]["steps"][-1]["to"]


def walk(count, state=None):
    """States that follow each other by small random moves."""
    states = [state or transformer(layers=4, width=32)]
    for step in range(1, count):
        moved = enumerate(states[-1].items())
        states.append({name: t + noise(*t.shape, std=2e-4, seed=1000 * step + i) for i, (name, t) in moved})
    return states


def save(folder, states, pattern="step_{}.safetensors"):
    paths = [folder / pattern.format(5 * step) for step in range(len(states))]
    for state, path in zip(states, paths, strict=True):
        path.parent.mkdir(exist_ok=True)
        save_file(state, path) if path.suffix == ".safetensors" else torch.save(state, path)
    return paths


def rel_l2(base, other, names):
    a, b = (np.concatenate([as_float64(state[name]).ravel() for name in names]) for state in (base, other))
    return pytest.approx(np.linalg.norm(b - a) / np.linalg.norm(a), rel=1e-9)


def test_movement_agrees_with_numpy_and_leaves_out_buffers_and_optimizer_state(tmp_path):
    a, b = walk(2)
    extras = ("bn.running_mean", "optimizer.state.0.exp_avg")
    paths = save(tmp_path, [s | {name: noise(64, std=9, seed=i) for name in extras} for i, s in enumerate((a, b))])
    run = lens("drift", *paths, "--csv", tmp_path / "moves.csv")
    (step,) = run.report["drift"]["steps"]
    assert (step["from"], step["to"], step["rel_l2"]) == (*map(str, paths), rel_l2(a, b, a))
    assert step["components"]["mlp"]["rel_l2"] == rel_l2(a, b, [name for name in a if ".mlp." in name])
    assert {t["name"]: t["rel_l2"] for t in step["tensors"]} == {name: rel_l2(a, b, [name]) for name in a}
    assert {row["name"] for row in csv.DictReader((tmp_path / "moves.csv").read_text().splitlines())} == set(a)
    assert lens("drift", *paths, "--num-workers", 1).stdout == run.stdout


@pytest.mark.parametrize(
    "pattern", ["checkpoint-{}/model.safetensors", "step_{}.pt", "iter_{:07}/model.pt", "epoch=1-step={}.ckpt", "{}.pt"]
)
def test_finds_the_steps_of_a_run_folder(tmp_path, pattern):
    steps = [tmp_path / path.relative_to(tmp_path).parts[0] for path in save(tmp_path, walk(3), pattern)]
    others = ["events.out.tfevents.17", "train_1.log", *(f"optimizer_{i}.pt" for i in range(4))]
    for name in others:
        (tmp_path / name).write_text("not weights")
    (tmp_path / "logs").mkdir()
    (tmp_path / "last.ckpt").symlink_to(steps[-1])
    run = lens("drift", tmp_path)
    assert run.code == 0
    assert [step["to"] for step in run.report["drift"]["steps"]] == [str(step) for step in steps[1:]]
    assert set(run.report["drift"]["left_out"]) == {*others, "logs"}


def test_needs_two_checkpoints(tmp_path):
    (path,) = save(tmp_path, walk(1))
    for target in (path, tmp_path):
        run = lens("drift", target)
        assert run.code == 2 and "two or more checkpoints" in run.stderr


@pytest.mark.parametrize("kept", [0, 0.5])
def test_compares_across_a_damaged_step(tmp_path, kept):
    states = walk(4)
    paths = save(tmp_path, states)
    paths[2].write_bytes(paths[2].read_bytes()[: int(paths[2].stat().st_size * kept)])
    run = lens("drift", tmp_path)
    assert (run.code, run.report["drift"]["last_healthy"], drift_findings(run)) == (1, str(paths[3]), [])
    _, damaged, across = run.report["drift"]["steps"]
    assert damaged["rel_l2"] is None
    assert (across["from"], across["rel_l2"]) == (str(paths[1]), rel_l2(states[1], states[3], states[1]))


def test_never_calls_healthy_what_it_did_not_read(tmp_path):
    paths = save(tmp_path, walk(3))
    run = lens("drift", *paths, "--headers-only")
    assert (run.code, run.report["status"], run.report["drift"]["last_healthy"]) == (2, "incomplete", None)
    run = lens("drift", *paths, "--include", "nothing")
    assert (run.code, run.report["drift"]["last_healthy"], run.stderr.count("no tensor is selected")) == (2, None, 1)
    paths[2].unlink()
    run = lens("drift", *paths)
    assert (run.code, run.report["drift"]["last_healthy"]) == (2, str(paths[1]))
    paths[0].write_bytes(b"")
    assert lens("drift", paths[0], paths[2]).report["drift"]["last_healthy"] is None


def test_nan_is_neither_frozen_nor_a_jump(tmp_path):
    states = walk(5)
    for state in states[2:]:
        state[Q] = torch.full_like(state[Q], float("nan"))
    paths = save(tmp_path, states)
    run = lens("drift", tmp_path)
    assert (run.code, run.report["drift"]["last_healthy"], drift_findings(run)) == (1, str(paths[1]), [])
    text = subprocess.run([LENS, "drift", tmp_path], capture_output=True, text=True).stdout
    assert f"last healthy checkpoint is {paths[1]}" in " ".join(text.split())


@pytest.mark.parametrize("step", [1, 3])
def test_a_tensor_that_jumps_and_comes_back_is_one_finding(tmp_path, step):
    states = walk(6)
    states[step][Q] = states[step][Q] + noise(32, 32, seed=77)
    paths = save(tmp_path, states)
    run = lens("drift", tmp_path)
    assert (drift_findings(run), run.flagged("drift-jump")) == ([("drift-jump", paths[step].name)], {Q})


@pytest.mark.parametrize(("value", "count", "rule"), [(1e12, 1, "extreme-spike"), (0, None, "dead-layer")])
def test_damage_that_is_an_error_is_no_jump_too(tmp_path, value, count, rule):
    states = walk(5)
    states[2][Q].view(-1)[:count] = value
    save(tmp_path, states)
    assert [finding["rule"] for finding in lens("drift", tmp_path).alarms] == [rule]


def test_its_rules_need_no_other_rules(tmp_path):
    states = walk(2)
    paths = save(tmp_path, [state | {Q: states[0][Q]} for state in states])
    (tmp_path / "bare.yaml").write_text("version: 1\nextends: []")
    assert lens("drift", *paths, "--config", tmp_path / "bare.yaml").flagged("frozen-tensor") == {Q}


def test_a_tensor_that_stops_is_reported_where_it_stops_and_the_config_decides(tmp_path):
    states = walk(5)
    for state in states[3:]:
        state[Q] = states[2][Q]
    paths = save(tmp_path, states)
    assert drift_findings(lens("drift", *paths)) == [("frozen-tensor", paths[3].name)]
    config = tmp_path / "rules.yaml"
    config.write_text("version: 1\nrules: {frozen-tensor: {severity: error}}")
    run = lens("drift", *paths, "--config", config)
    assert (run.code, [finding["checkpoint"] for finding in run.alarms]) == (1, [str(paths[3])])
    config.write_text("version: 1\nignore: [{rule: frozen-tensor, name: '**.q_proj.*', reason: on purpose}]")
    assert lens("drift", *paths, "--config", config).alarms == []


def test_the_verdict_warns_of_a_jump_and_a_config_can_make_it_a_divergence(tmp_path):
    states = walk(5)
    shove = {name: noise(*t.shape, std=0.003, seed=9000 + i) for i, (name, t) in enumerate(states[0].items())}
    states[3:] = [{name: t + shove[name] for name, t in state.items()} for state in states[3:]]
    paths = save(tmp_path, states)
    text = subprocess.run([LENS, "drift", tmp_path], capture_output=True, text=True).stdout
    assert f"the last before that is {paths[2].name}" in " ".join(text.split())
    config = tmp_path / "rules.yaml"
    config.write_text(
        "version: 1\nrules:\n  diverged: {params: {share: 0.1}}\n"
        "  large-step: {commands: [drift], match: {bucket: kernel}, when: rel_l2 > 0.1, severity: warning, group: true}"
    )
    run = lens("drift", tmp_path, "--config", config)
    assert run.report["drift"]["last_healthy"] == str(paths[2])
    assert [finding["checkpoint"] for finding in run.findings("large-step")] == [str(paths[3])]


def test_is_quiet_on_adapters_over_a_frozen_base(tmp_path):
    base = transformer(layers=4, width=32)
    adapters = {}
    for i in range(4):
        adapters[f"model.layers.{i}.self_attn.q_proj.lora_A.weight"] = noise(4, 32, seed=50 + i)
        adapters[f"model.layers.{i}.self_attn.q_proj.lora_B.weight"] = torch.zeros(32, 4)
    save(tmp_path, [base | state for state in walk(4, adapters)])
    assert drift_findings(lens("drift", tmp_path)) == []


def test_follows_weights_through_a_wrapper(tmp_path):
    states = walk(4)
    states = [state | {Q: states[0][Q]} for state in states]
    states[2] = {f"module.{name}": t for name, t in states[2].items()}
    paths = save(tmp_path, states)
    run = lens("drift", *paths)
    assert drift_findings(run) == [("frozen-tensor", paths[1].name)]
    assert [len(step["tensors"]) for step in run.report["drift"]["steps"]] == [len(states[0])] * 3
