"""The `diff:` section of a config, users' rules, and the worked example."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file
from support import lens, noise
from test_diff import diff, pairs, rules, unusual

EXAMPLE = Path(__file__).parents[2] / "examples" / "conversion"


def test_the_worked_example(tmp_path):
    subprocess.run([sys.executable, EXAMPLE / "make_pair.py", tmp_path], check=True)
    hf = tmp_path / "hf.safetensors"
    args = "diff", hf, tmp_path / "jax.safetensors", "--config", EXAMPLE / "jax-to-hf.yaml"
    state = {name: tensor.clone() for name, tensor in load_file(hf).items()}
    run = lens(*args)
    assert (run.code, run.alarms, unusual(run), set(pairs(run))) == (0, [], {}, set(state))

    v, o = "model.layers.2.self_attn.v_proj.weight", "model.layers.1.self_attn.o_proj.weight"
    state[v][15, 30] += 1
    state[o] = state[o].T.contiguous()
    save_file(state, hf)
    run = lens(*args)
    assert unusual(run) == {v: ("changed", None), o: ("changed", "transposed")}
    assert pairs(run)[v]["worst_mismatch"]["index"] == [15, 30]
    assert pairs(run)[v]["other"]["stored_name"] == "layers.attn.qkv.kernel"


def test_every_part_of_a_split_base_is_accounted_for(tmp_path):
    stack = noise(5, 6, 3)
    other = {f"w.{i}": stack[..., i] for i in range(2)}
    config = "diff: {transforms: [{side: base, from: w, unstack: -1, to: 'w.{i}'}]}"
    run = diff(tmp_path, {"w": stack}, other, config=config)
    assert (run.code, unusual(run), len(pairs(run))) == (1, {"w.2": ("removed", None)}, 3)


def test_a_reshape_follows_a_transposition(tmp_path):
    w = noise(4, 6, 5)
    config = "diff: {transforms: [{from: w, transpose: [2, 0, 1]}, {from: w, reshape: [10, -1]}]}"
    run = diff(tmp_path, {"w": w.permute(2, 0, 1).reshape(10, -1)}, {"w": w}, config=config)
    assert (run.code, unusual(run)) == (0, {})


def test_tolerances_by_glob_over_flags_over_configs(tmp_path):
    base = {"a.w": noise(50), "b.w": noise(50)}
    other = {name: tensor + noise(50, std=1e-3, seed=1) for name, tensor in base.items()}
    config = "extends: [lens:conversion]\ndiff: {tolerances: [{match: 'a.*', atol: 0.1}]}"
    assert diff(tmp_path, base, other, "--atol", 0.05, config=config).code == 0
    run = diff(tmp_path, base, other, "--atol", 0, config=config)
    assert unusual(run) == {"a.w": ("close", None), "b.w": ("changed", None)}


def test_allow_ignore_and_rules(tmp_path):
    base = {"a": noise(50), "b": noise(50, seed=1), "c": noise(50, seed=2)}
    other = {"a": base["a"].half(), "b": noise(50, seed=3), "c": noise(50, seed=4), "new": torch.ones(3)}
    config = """
diff: {allow: cast}
ignore: [{rule: tensor-changed, name: b, reason: trained}, {rule: tensor-added, name: new, reason: a new head}]
rules: {unmoved: {when: rel_l2 < 0.01, severity: warning}}"""
    run = diff(tmp_path, base, other, config=config)
    assert rules(run) == ["tensor-changed", "unmoved"]
    assert (run.flagged("tensor-changed"), run.flagged("unmoved")) == ({"c"}, {"a"})


def test_a_collision_names_both_tensors(tmp_path):
    other = {"x1": noise(3), "x2": noise(3)}
    run = diff(tmp_path, {"x": noise(3)}, other, config=r"diff: {rename: [{from: '\d', to: ''}]}")
    assert run.code == 2 and "'x1' and 'x2'" in run.stderr


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("atoll: 1", "atol"),
        ("atol: -1", "0 or more"),
        ("allow: [casts]", "not an explanation"),
        ("rename: [{from: '(', to: x}]", "regular expression"),
        (r"rename: [{from: '(w)', to: '\2'}]", "cannot replace"),
        ("tolerances: [{match: w}]", "needs `atol`"),
        ("transforms: [{from: w}]", "exactly one"),
        ("transforms: [{from: w, unstack: 0, to: x}]", "{i}"),
        ("transforms: [{from: w, transpose: [0, 0]}]", "each of its axes once"),
        ("transforms: [{from: w, reshape: [5, -1]}]", "number of its elements"),
        ("transforms: [{from: w, split: 2, to: [a, b]}]", "no axis 2"),
        ("transforms: [{from: w, split: 1, to: [a, b]}]", "cover all 7"),
        ("transforms: [{from: w, split: 1, to: [a, b], sizes: [3, 3]}]", "cover all 7"),
        ("transforms: [{from: w, split: 1, to: [a, b], sizes: [8, 3]}]", "cover all 7"),
    ],
)
def test_mistakes_name_their_line(tmp_path, line, words):
    state = {"w": noise(4, 7)}
    run = diff(tmp_path, state, state, config=f"diff:\n  {line}")
    assert run.code == 2 and "rules.yaml:3" in run.stderr and words in run.stderr, run.stderr
