"""Rules that users write, from the YAML file to the report."""

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from support import lens

LEVELS = [1.0, 2.0, 4.0, 8.0, 100.0]
LAYERS = [f"model.layers.{i}.mlp.up_proj.weight" for i in range(len(LEVELS))]
BIAS, VOID = "head.bias", "void.weight"


@pytest.fixture
def judge(tmp_path):
    """Applies a config to one role whose layers are constant at LEVELS, a bias, and a matrix of NaN."""
    state = {name: torch.full((2, 3), level) for name, level in zip(LAYERS, LEVELS, strict=True)}
    state |= {BIAS: torch.tensor([0.0, -7.0, 1.0]), VOID: torch.full((2, 2), torch.nan)}
    save_file(state, tmp_path / "m.safetensors")

    def apply(text, *flags):
        (tmp_path / "rules.yaml").write_text("extends: []\nanalyzers: {stats: {}, corruption: {}}\n" + text)
        return lens("analyze", tmp_path / "m.safetensors", "--config", tmp_path / "rules.yaml", *flags)

    return apply


def messages(run):
    assert run.report, run.stderr
    return {finding["tensors"][0]: finding["message"] for finding in run.findings("r")}


def counts(run):
    coverage = run.checkpoint["coverage"]["rules"]["r"]
    return coverage["evaluated"], coverage["not_evaluated"]


@pytest.mark.parametrize("scope", ["role", "bucket"])
def test_peer_statistics_are_numpys(judge, scope):
    message = " ".join(f"{{{scope}_{kind}(mean)}}" for kind in ("median", "iqr", "min", "max", "count"))
    got = messages(judge(f"rules: {{r: {{match: '**.mlp.**', when: true, message: '{message}'}}}}"))
    for i, name in enumerate(LAYERS):
        peers = np.delete(LEVELS, i) if scope == "role" else np.array(LEVELS)
        low, median, high = np.quantile(peers, [0.25, 0.5, 0.75])
        expected = [median, high - low, peers.min(), peers.max(), len(peers)]
        assert [float(word) for word in got[name].split()] == pytest.approx(expected, rel=1e-3)


def test_let_builds_on_earlier_names_and_messages_use_them(judge):
    run = judge("""
rules:
  r:
    params: {limit: 1e1}
    let: {typical: role_median(mean), ratio: mean / typical}
    when: ratio > limit
    message: "layer {layer}, {rows} x {cols}: {ratio} > {limit}"
""")
    assert messages(run) == {LAYERS[4]: "layer 4, 2 x 3: 33.33 > 10"}
    assert counts(run) == (5, 2)


def test_later_overrides_win_and_a_flag_outranks_them(judge):
    text = """
rules:
  extreme-spike:
    match: {bucket: kernel}
    params: {threshold: 1.5}
    when: mean > threshold
    overrides:
      - {match: "**.mlp.**", params: {threshold: 3}, severity: warning}
      - {match: "**.3.**", severity: info}
      - {match: "**.4.**", enabled: false}
"""
    severities = {finding["tensors"][0]: finding["severity"] for finding in judge(text).findings("extreme-spike")}
    assert severities == {LAYERS[2]: "warning", LAYERS[3]: "info"}
    assert judge(text, "--spike-threshold", "0").flagged("extreme-spike") == set(LAYERS[:4])


@pytest.mark.parametrize(
    ("when", "flags", "expected"),
    [
        ("mean > 1000", [], (6, 1)),
        ("!(mean < 1000)", [], (6, 1)),
        ("std / std > 2", [], (1, 6)),
        ("fallback(mean, 0) > 1000", [], (7, 0)),
        ("fallback(std / std, 0) > 2", [], (7, 0)),
        ("mean > 1000", ["--headers-only"], (0, 7)),
        ("numel > 1000", ["--headers-only"], (7, 0)),
        ("mean > 1000", ["--exclude", "**.mlp.**"], (1, 1)),
    ],
)
def test_what_is_undefined_is_counted_as_not_evaluated(judge, when, flags, expected):
    run = judge(f"rules: {{r: {{when: '{when}'}}}}", *flags)
    assert (run.code, counts(run)) == (0 if expected[0] else 2, expected)


def test_at_gives_the_element_and_its_bytes(judge, tmp_path):
    (finding,) = judge("rules: {r: {when: min < 0, at: max_abs_index}}").findings("r")
    assert (finding["tensors"], finding["index"], finding["length"]) == ([BIAS], [1], 4)
    assert np.fromfile(tmp_path / "m.safetensors", "<f4", 1, offset=finding["offset"]) == -7


def test_bucket_overrides_reach_rules_and_ignored_findings_are_counted(judge):
    run = judge("""
buckets: [{match: ["**.0.**", "**.1.**"], bucket: buffer}]
rules: {r: {match: {bucket: buffer}, when: true}}
ignore: [{rule: r, name: "**.0.**", reason: known}]
""")
    assert (run.flagged("r"), run.checkpoint["coverage"]["findings_ignored"]) == ({LAYERS[1]}, 1)


@pytest.mark.parametrize(
    ("rule", "words"),
    [
        ("{when: sdt > 1}", "'std'?"),
        ("{when: sdt > 1, enabled: false}", "'std'?"),
        ("{when: role_medain(std) > 1}", "'role_median'?"),
        ("{when: role_median > 1}", "needs a metric"),
        ("{when: 'fallback(sdt, 0) > 1'}", "'std'?"),
        ("{when: true, message: '{meen}'}", "'mean'?"),
        ("{when: true, message: '{mean'}", "never closed"),
        ("{when: a, let: {a: a + 1}}", "unknown metric 'a'"),
        ("{when: a, params: {a: 1}, let: {a: 2}}", "already in use"),
    ],
)
def test_a_mistake_names_its_place_and_its_rule(judge, rule, words):
    run = judge(f"rules:\n  r: {rule}")
    assert (run.code, run.report) == (2, None)
    assert "rules.yaml:4:" in run.stderr and "rule 'r'" in run.stderr and words in run.stderr


def test_silencing_a_rule_does_not_make_lost_data_pass(judge, tmp_path):
    path = tmp_path / "m.safetensors"
    path.write_bytes(path.read_bytes()[:-4])
    for text in ("rules: {truncated: {enabled: false}}", "ignore: {rule: truncated}"):
        run = judge(text)
        assert (run.code, run.report["status"]) == (2, "incomplete")
