"""A baseline accepts what it saw, and nothing worse."""

import gzip
import json
import re
import shutil
from pathlib import Path

import joblib
import pytest
import torch
from builders import cut
from safetensors.torch import load_file, save_file
from support import flip_lowest_bit, lens, noise, overwrite, safetensors_layout, transformer

ROOT = Path(__file__).parents[2]
RELEASED = ROOT / "tests/released/0.1.0"
UP, DOWN = "model.layers.1.mlp.up_proj.weight", "model.layers.1.mlp.down_proj.weight"
STATE = transformer(layers=2, width=64)


class Gate:
    def __init__(self, folder, kind):
        self.folder, self.kind, self.baseline = folder, kind, folder / "accepted.json"

    def save(self, changes, name="m.safetensors"):
        save_file(STATE | changes, self.folder / name)
        return self.folder / name

    def config(self, text):
        (self.folder / "rules.yaml").write_text(text)
        return "--config", self.folder / "rules.yaml"

    def accept(self, *call):
        run = lens(*call, "--save-baseline", self.baseline)
        if self.kind == "report":
            self.baseline.write_text(run.stdout)
        assert (run.code, self.check(*call).code) == (1, 0)

    def check(self, *call):
        return lens(*call, "--baseline", self.baseline)


@pytest.fixture(params=["baseline", "report"])
def gate(tmp_path, request):
    return Gate(tmp_path, request.param)


def with_values(name, values):
    tensor = STATE[name].clone()
    tensor.view(-1)[7 : 7 + 97 * len(values) : 97] = torch.tensor(values)
    return {name: tensor}


def test_as_many_nans_or_fewer(gate):
    gate.accept("analyze", gate.save(with_values(UP, [torch.nan] * 3)))
    gate.baseline.write_text(re.sub(r'"message": "[^"]*"', '"message": "reworded"', gate.baseline.read_text()))
    changes = [[torch.nan], [torch.nan] * 3, [torch.nan] * 4, [torch.nan] * 3 + [torch.inf]]
    codes = [gate.check("analyze", gate.save(with_values(UP, v), "next.safetensors")).code for v in changes]
    assert codes == [0, 0, 1, 1]


@pytest.mark.parametrize(
    ("rule", "seen", "better", "worse"),
    [
        ("when: std > 0.03", 3, 2, 4),
        ("when: std < 0.015", 0.5, 0.6, 0.4),
        ("when: '!(std >= 0.015)'", 0.5, 0.6, 0.4),
        ("when: is_float && sparsity < 0.5 && std > 0.03", 3, 2, 4),
        ("when: std > 0.03 || max_abs > 0.1", 3, 2, 4),
        ("when: std > 0.03 || max_abs > 1000", 3, 2, 4),
        ("when: abs(min) > 0.1", 3, 2, 4),
        ("when: ratio > 1.5, let: {ratio: std / role_median(std)}", 3, 2, 4),
        ("when: std > 0.03, size: -std", 3, 4, 2),
    ],
)
def test_a_rule_of_ones_own_knows_which_way_is_worse(gate, rule, seen, better, worse):
    config = gate.config(f"rules: {{mine: {{match: {UP}, {rule}}}}}")
    gate.accept("analyze", gate.save({UP: STATE[UP] * seen}), *config)
    runs = [gate.check("analyze", gate.save({UP: STATE[UP] * factor}), *config) for factor in (better, worse)]
    assert [run.flagged("mine") for run in runs] == [set(), {UP}]


def test_each_tensor_of_a_group_has_its_own_size(gate):
    config = gate.config("rules: {mine: {match: '**.mlp.*.weight', when: std > 0.03, size: std, group: true}}")
    gate.accept("analyze", gate.save({UP: STATE[UP] * 2, DOWN: STATE[DOWN] * 3}), *config)
    run = gate.check("analyze", gate.save({UP: STATE[UP] * 2.5, DOWN: STATE[DOWN] * 3}), *config)
    assert (run.code, run.flagged("mine")) == (1, {UP})


def test_what_a_finding_hid_is_accepted_only_if_it_was_there(gate):
    gate.accept("analyze", gate.save(with_values(UP, [torch.nan, 1e20])))
    assert gate.check("analyze", gate.save(with_values(UP, [torch.nan, 1e30]))).flagged("extreme-spike") == {UP}
    config = gate.config("rules: {wide: {match: '**.mlp.**', when: std > 0.03, severity: warning, unless: non-finite}}")
    state = with_values(UP, [torch.nan])
    gate.accept("analyze", gate.save(state), *config)
    assert gate.check("analyze", gate.save({UP: state[UP] * 2}), *config).flagged("wide") == {UP}


def test_a_checksum_mismatch_is_accepted_for_one_content(gate):
    path = gate.folder / "m.pth"
    torch.save(STATE, path)
    start = path.read_bytes().find(STATE[UP].numpy().tobytes())
    assert flip_lowest_bit(path, STATE[UP])
    gate.accept("analyze", path)
    overwrite(path, start, noise(64, seed=5).numpy().tobytes())
    assert gate.check("analyze", path).flagged("checksum-mismatch") == {UP}


def test_so_is_one_that_covers_a_whole_stream(gate):
    def with_wrong_checksum(seed):
        path = gate.folder / "m.joblib"
        joblib.dump({"weight": noise(64, 64, seed=seed).numpy()}, path)
        path.write_bytes(gzip.compress(path.read_bytes(), compresslevel=0, mtime=0))
        overwrite(path, path.stat().st_size - 8, b"1234")
        return path

    gate.accept("analyze", with_wrong_checksum(1))
    assert gate.check("analyze", with_wrong_checksum(2)).findings("checksum-mismatch")


def test_a_change_against_a_manifest_is_accepted_for_one_content(gate):
    manifest = gate.folder / "m.manifest"
    assert lens("analyze", gate.save({}), "--save-manifest", manifest).code == 0
    changes = with_values(UP, [0.01]) | with_values(DOWN, [0.01])
    gate.accept("analyze", gate.save(changes), "--manifest", manifest)
    run = gate.check("analyze", gate.save(changes | with_values(UP, [0.02])), "--manifest", manifest)
    assert run.flagged("checksum-mismatch") == {UP}


def test_one_spike_does_not_accept_thousands(gate):
    gate.accept("analyze", gate.save(with_values(UP, [1e30])))
    worse = STATE[UP].clone()
    worse.view(-1)[:15_000:3] = 1e30
    assert gate.check("analyze", gate.save({UP: worse})).flagged("extreme-spike") == {UP}


def test_one_change_of_shape_does_not_accept_another(gate):
    base = gate.save({}, "base.safetensors")
    gate.accept("diff", base, gate.save({UP: STATE[UP][:250]}))
    assert gate.check("diff", base, gate.save({UP: STATE[UP][:5]})).flagged("tensor-reshaped") == {UP}


def test_a_tiny_change_does_not_accept_a_replaced_tensor(gate):
    base = gate.save({}, "base.safetensors")
    changes = {UP: STATE[UP] + noise(256, 64, std=1e-4, seed=70), DOWN: noise(64, 256, std=0.04, seed=71)}
    gate.accept("diff", base, gate.save(changes))
    run = gate.check("diff", base, gate.save(changes | {UP: noise(256, 64, seed=72)}))
    assert (run.code, run.flagged("tensor-changed")) == (1, {UP})


@pytest.mark.parametrize("holes", [[(1, 3)], [(1, 2), (8, 2)]], ids=["longer", "another"])
def test_a_hole_does_not_accept_more_holes(gate, holes):
    def punched(holes):
        path = gate.save({})
        first_page = safetensors_layout(path)[UP]["begin"] // 4096 + 1
        for page, count in holes:
            overwrite(path, (first_page + page) * 4096, bytes(count * 4096))
        return path

    gate.accept("analyze", punched([(1, 2)]))
    assert gate.check("analyze", punched(holes)).flagged("zero-run") == {UP}


def test_trailing_bytes_do_not_accept_more(gate):
    path = gate.save({})
    path.write_bytes(path.read_bytes() + b"x" * 10)
    gate.accept("analyze", path)
    path.write_bytes(path.read_bytes() + b"x" * 1000)
    assert gate.check("analyze", path).code == 1


@pytest.mark.parametrize("name", ["baseline.json", "report.json"])
@pytest.mark.parametrize("more", [torch.nan, torch.inf])
def test_a_released_baseline_accepts_nothing_worse(tmp_path, name, more):
    state = load_file(RELEASED / "one-nan.safetensors")
    state[UP][3, 3] = more
    save_file(state, tmp_path / "one-nan.safetensors")
    assert lens("analyze", tmp_path / "one-nan.safetensors", "--baseline", RELEASED / name).code == 1


def test_a_released_baseline_accepts_all_tensors_of_a_group(tmp_path):
    gate = Gate(tmp_path, "baseline")
    config = gate.config("rules: {mine: {when: std > 0.03, match: '**.mlp.**', group: true}}")
    call = ["analyze", gate.save({UP: STATE[UP] * 2, DOWN: STATE[DOWN] * 3}), *config]
    findings = [{k: f[k] for k in ("rule", "severity", "tensors", "file", "message")} for f in lens(*call).alarms]
    gate.baseline.write_text(json.dumps({"schema": 1, "findings": findings}))
    assert (len(findings[0]["tensors"]), gate.check(*call).code) == (2, 0)


def test_the_weightlens_recipes_fail_a_cut_file(tmp_path):
    page = (ROOT / "docs/weightlens.md").read_text()
    (tmp_path / "rules.yaml").write_text(re.search(r"```yaml\n(.*?)```", page, flags=re.S)[1])
    cut(Path(shutil.copy(ROOT / "examples/demo/clean.pth", tmp_path)))
    recipes = re.findall(r"^lens analyze \S+ ([^#\n]*)", page, flags=re.M)
    assert [lens("analyze", "clean.pth", *flags.split(), cwd=tmp_path).code for flags in recipes] == [1, 1]
