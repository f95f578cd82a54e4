"""A rule or a selection that judged nothing is no pass."""

import pytest
import torch
from builders import cut
from safetensors.torch import save_file
from support import flip_lowest_bit, lens, noise, transformer

UP = "model.layers.1.mlp.up_proj.weight"
OPERANDS = {"analyze": 1, "tree": 1, "diff": 2, "drift": 2, "quant": 2, "logits": 2}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    state = transformer(layers=2, width=32) | {"steps": torch.tensor([3])}
    save_file(state, folder / "a.safetensors")
    moved = {name: t + noise(*t.shape, std=1e-5, seed=900 + i) for i, (name, t) in enumerate(state.items())}
    save_file(moved | {"steps": torch.tensor([4])}, folder / "b.safetensors")
    save_file({f"_orig_mod.{name}": t for name, t in state.items()}, folder / "compiled.safetensors")
    save_file(state | {UP: state[UP] * torch.nan}, folder / "nan.safetensors")
    save_file(state, folder / "cut.safetensors")
    cut(folder / "cut.safetensors")
    (folder / "empty.safetensors").touch()
    return folder


@pytest.fixture
def run(models, tmp_path):
    def run(config, *flags, command="analyze", targets=None):
        (tmp_path / "rules.yaml").write_text(config)
        targets = targets or (["a", "b"] if command == "drift" else ["a"] * OPERANDS[command])
        paths = [models / f"{name}.safetensors" for name in targets]
        own = ["--tensor", UP] if command == "logits" else []
        return lens(command, *paths, "--config", tmp_path / "rules.yaml", *own, *flags)

    return run


@pytest.mark.parametrize(
    ("rule", "flags", "cause"),
    [
        ("match: '*.q_proj.weight', when: std > 9", [], "matches none"),
        ("match: {tag: lora-up}, when: std > 9", [], "matches none"),
        ("match: {dtype: BF16}, when: std > 9", [], "matches none"),
        ("match: '**.mlp.**', when: std > 9", ["--exclude", "**.mlp.**"], "matches none"),
        ("when: std > 9, overrides: {match: '**', enabled: false}", [], "matches none"),
        ("when: first_nan_index > 9", [], "undefined"),
        ("when: is_float && first_nan_index > 9", [], "undefined"),
        ("when: std > 9", ["--headers-only"], "did not read"),
        ("when: is_float && std > 9", ["--headers-only"], "did not read"),
        ("when: 'fallback(std, 0) > 9'", ["--headers-only"], "did not read"),
        ("when: std > 9, severity: info", ["--headers-only", "--fail-on", "never"], "did not read"),
        ("when: rel_l2 > 9, commands: analyze", [], "pair"),
    ],
)
def test_a_rule_that_judged_nothing(run, rule, flags, cause):
    idle = run(f"rules:\n  mine: {{{rule}}}", *flags)
    assert (idle.code, idle.checkpoint["status"]) == (2, "incomplete")
    assert "rules.yaml:2:" in idle.stderr and "'mine'" in idle.stderr and cause in idle.stderr
    for excuse in ("optional: true", "enabled: false"):
        excused = run(f"rules:\n  mine: {{{rule}, {excuse}}}", *flags)
        assert (excused.code, excused.stderr) == (0, "")


@pytest.mark.parametrize(
    ("rules", "flags", "code"),
    [
        ("{mine: {when: numel > 1e9, message: '{std}'}}", ["--headers-only"], 0),
        ("{mine: {when: 'fallback(first_nan_index, 0) > 9'}}", [], 0),
        ("{zero-scale: {severity: warning}, extreme-spike: {params: {threshold: 50}}}", ["--headers-only"], 0),
        ("{dead-layer: {match: '*.mlp.*'}}", [], 2),
        ("{dead-layer: {when: sparsity > 0.5}}", ["--headers-only"], 2),
    ],
)
def test_which_rules_are_the_users(run, rules, flags, code):
    assert run(f"rules: {rules}", *flags).code == code


def test_each_target_is_judged_by_itself(run):
    done = run("rules: {mine: {match: 'model.layers.**', when: std > 9}}", targets=["a", "compiled"])
    assert (done.code, [c["status"] for c in done.report["checkpoints"]]) == (2, ["pass", "incomplete"])


@pytest.mark.parametrize("target", ["cut", "empty", "nan"])
def test_damage_that_left_a_rule_nothing_is_still_a_failure(run, target):
    assert run(f"rules: {{mine: {{match: {UP}, when: std > 9}}}}", targets=[target]).code == 1


@pytest.mark.parametrize("command", OPERANDS)
def test_one_config_serves_every_command(run, command):
    config = """
rules:
  single: {match: '**.mlp.**', when: std > 9}
  pair: {when: rel_l2 > 9}
  of-quant: {when: is_quantized && sqnr_db < 9}
  of-drift: {when: still_steps > 9}
"""
    assert run(config, command=command).code == 0
    assert run(f"rules: {{mine: {{match: absent, when: numel > 0, commands: {command}}}}}", command=command).code == 2


@pytest.mark.parametrize(
    ("command", "rule", "flags"),
    [
        ("diff", "{match: absent, when: rel_l2 > 9}", []),
        ("diff", "{when: rel_l2 > 9}", ["--headers-only"]),
        ("diff", "{when: std > 9, commands: diff}", []),
        ("quant", "{match: absent, when: cosine < 0}", []),
        ("drift", "{match: absent, when: std > 9}", []),
    ],
)
def test_a_rule_that_judged_nothing_in_a_comparison(run, command, rule, flags):
    done = run(f"rules: {{mine: {rule}}}", *flags, command=command)
    assert done.code == 2 and "judged nothing" in done.stderr


@pytest.mark.parametrize("place", ["match: {tag: %s}", "except: {tag: %s}", "overrides: {match: {tag: %s}}"])
def test_a_tag_must_be_declared(run, place):
    rule = f"rules: {{mine: {{when: std > 9, optional: true, {place}}}}}\n"
    misspelt = run(rule % "varience")
    assert misspelt.code == 2 and "'variance'?" in misspelt.stderr
    assert run(rule % "frozen" + "buckets: {match: 'lm_head.*', tags: [tied, frozen]}").code == 0
    assert run(rule % "[block-scale, tensor-scale, activation-scale]").code == 0


@pytest.mark.parametrize("command", OPERANDS)
def test_a_dead_include_beside_a_live_one(run, command):
    assert run("version: 1", "--include", "**.mlp.**", command=command).code == 0
    done = run("version: 1", "--include", "**.mlp.**", "--include", "*.q_proj.*", command=command)
    assert done.code == 2 and "'*.q_proj.*'" in done.stderr


@pytest.mark.parametrize(
    "config",
    [
        "rules: {extreme-spike: {overrides: {match: ['%s', 'lm_head.*'], params: {threshold: 50}}}}",
        "rules: {mine: {when: std > 9, match: ['lm_head.*', '%s']}}",
        "rules: {mine: {when: std > 9, except: '%s'}}",
        "buckets: {match: '%s', component: router}",
        "ignore: {rule: dead-layer, name: '%s'}",
    ],
)
def test_other_dead_globs_are_reported(run, config):
    dead, live = run(config % "*.mlp.*"), run(config % "**.mlp.**")
    (note,) = dead.report["notes"]
    assert dead.code == 0 and "rules.yaml:1:" in note and "'*.mlp.*'" in note and note in dead.stderr
    assert (live.code, live.stderr) == (0, "")


def test_a_dead_exclude_is_reported(run):
    done = run("version: 1", "--exclude", "*.mlp.*", "--exclude", "lm_head.*")
    assert done.code == 0 and "*.mlp.*" in done.stderr and "lm_head" not in done.stderr


@pytest.mark.parametrize(
    "when", ["nan_count > 0 || std > 9", "std > 9 || nan_count > 0", "!(nan_count == 0 && std < 9)"]
)
def test_a_true_side_decides(run, when):
    assert run(f"rules: {{mine: {{when: '{when}'}}}}", targets=["nan"]).flagged("mine") == {UP}


@pytest.mark.parametrize("flags", [["--exclude", "b.*"], ["--include", "a.*"]])
def test_leaving_out_a_view_keeps_the_checksum_of_its_storage(tmp_path, flags):
    flat, path = noise(3000), tmp_path / "flat.pth"
    torch.save({"a.weight": flat[:2000], "b.weight": flat[2000:]}, path)
    assert lens("analyze", path, *flags).checkpoint["coverage"]["bytes_checksummed"] >= flat.nbytes
    assert flip_lowest_bit(path, flat)
    assert lens("analyze", path, *flags).flagged("checksum-mismatch") == {"a.weight"}


def test_a_bucket_entry_for_a_format_goes_by_the_tensors_own_file(tmp_path):
    torch.save({"fc.weight": noise(8, 8)}, tmp_path / "m.pth")
    for format, component in [("pytorch", "router"), ("safetensors", "other")]:
        (tmp_path / "r.yaml").write_text(f"buckets: {{format: {format}, match: '**', component: router}}")
        done = lens("analyze", tmp_path / "m.pth", "--config", tmp_path / "r.yaml")
        assert (done.tensors["fc.weight"]["component"] == "router") == (component == "router")


def test_a_tensor_that_was_compared_but_not_measured_is_not_evaluated(run):
    coverage = run("version: 1", command="diff").checkpoint["coverage"]["rules"]
    assert coverage["implausible-weights"]["evaluated"] == 0 < coverage["implausible-weights"]["not_evaluated"]
    assert run("version: 1").checkpoint["coverage"]["rules"]["implausible-weights"]["not_evaluated"] == 0
    idle = run("rules: {mine: {when: 'fallback(std, 0) > 9', commands: diff}}", command="diff")
    assert idle.code == 2 and "'mine'" in idle.stderr
