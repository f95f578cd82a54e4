"""`lens logits`, against float64 NumPy."""

import csv
import subprocess

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from support import LENS, as_float64, lens, noise


def log_softmax(logits):
    rows = as_float64(logits).reshape(-1, logits.shape[-1])
    rows = rows - rows.max(-1, keepdims=True)
    return rows - np.log(np.exp(rows).sum(-1, keepdims=True))


def top_five(log_p):
    return np.argsort(-log_p, axis=-1, kind="stable")[:, :5]


def kl_of(reference, other):
    log_p, log_q = log_softmax(reference), log_softmax(other)
    return (np.exp(log_p) * np.subtract(log_p, log_q, out=np.zeros_like(log_p), where=log_p > -np.inf)).sum(-1)


def assert_agrees(run, reference, other):
    assert run.report, run.stderr
    got, kl = run.report["logits"], kl_of(reference, other)
    log_p, log_q = log_softmax(reference), log_softmax(other)
    top_p, top_q = top_five(log_p), top_five(log_q)
    expected = {
        "positions": len(kl),
        "max_kl_div": kl.max(),
        "mean_kl_div": kl.mean(),
        "worst_position": kl.argmax(),
        "abs_diff": np.abs(np.exp(log_p) - np.exp(log_q)).max(),
        "disagreement_top1": (top_p[:, 0] != top_q[:, 0]).mean(),
        "disagreement_top5": (top_p != top_q).any(-1).mean(),
        "disagreement_top5_set": (np.sort(top_p) != np.sort(top_q)).any(-1).mean(),
    }
    assert {key: got[key] for key in expected} == pytest.approx(expected, rel=1e-8, abs=0)
    for percent in (50, 90, 99):
        assert got[f"p{percent}_kl_div"] == pytest.approx(np.percentile(kl, percent, method="inverted_cdf"), rel=4e-3)
    assert [worst["position"] for worst in got["worst_positions"]] == list(np.argsort(-kl, kind="stable")[:10])
    for worst in got["worst_positions"]:
        at = worst["position"]
        assert tuple(worst["index"]) == np.unravel_index(at, reference.shape[:-1])
        for key, top, log in (("reference_top5", top_p, log_p), ("other_top5", top_q, log_q)):
            assert [choice["id"] for choice in worst[key]] == list(top[at])
            assert [choice["probability"] for choice in worst[key]] == pytest.approx(np.exp(log[at, top[at]]))


def rules(run):
    return {finding["rule"]: finding["severity"] for finding in run.report["findings"]}


def near_pair(*shape):
    reference = noise(*shape, std=3)
    return reference, reference + noise(*shape, std=0.5, seed=1)


@pytest.fixture
def logits(tmp_path):
    def run(reference, other, *flags, config=None):
        torch.save(reference, tmp_path / "a.pt")
        save_file(other if isinstance(other, dict) else {"logits": other}, tmp_path / "b.safetensors")
        if config:
            (tmp_path / "config.yaml").write_text(config)
            flags += ("--config", tmp_path / "config.yaml")
        return lens("logits", tmp_path / "a.pt", tmp_path / "b.safetensors", *flags)

    return run


@pytest.mark.parametrize("shape", [(77,), (40, 2), (3, 9, 4), (2, 3, 5, 1003), (3, 65536), (17, 131_073)])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_metrics(logits, shape, dtype):
    reference, other = near_pair(*shape)
    reference[..., 0] = other[..., 0] = -torch.inf if shape[-1] > 2 else 0
    assert_agrees(logits(reference, other.to(dtype)), reference, other.to(dtype))


def test_any_number_of_workers_gives_the_same_bytes(logits):
    pair = near_pair(130, 50_257)
    one, many = (logits(*pair, "--num-workers", n) for n in (1, 5))
    assert one.report["logits"]["positions"] == 130 and one.stdout == many.stdout


def test_identical_logits_differ_by_exactly_nothing(logits):
    same = noise(9, 1001, std=30)
    run = logits(same, same.double(), "--tolerance", 0, "--max-kl", 0)
    assert (run.code, run.report["logits"]["max_kl_div"], run.report["logits"]["abs_diff"]) == (0, 0, 0)


def test_limits_from_flags_and_config(logits):
    reference = torch.eye(10)
    other = reference.clone()
    other[0, 1] = 2
    assert logits(reference, other).code == 0
    strict = logits(reference, other, "--tolerance", 0.09, "--max-kl", 0.01)
    assert (strict.code, rules(strict)) == (1, {"top1-disagreement": "error", "kl-limit": "error"})
    config = "logits: {tolerance: 0.09, max_kl: 0.01}\n"
    assert rules(logits(reference, other, config=config)) == rules(strict)
    assert logits(reference, other, "--tolerance", 1, "--max-kl", 9, config=config).code == 0
    assert logits(reference, other, "--fail-on", "never", config=config).code == 0
    assert logits(reference, other, config=config + "ignore: [{rule: [top1-disagreement, kl-limit]}]").code == 0
    assert logits(reference, other, "--tolerance", 5).code == 2
    for bad in ("tolerance: 5", "max_kl: -1", "tolerence: 0.1"):
        run = logits(reference, other, config=f"logits: {{{bad}}}")
        assert run.code == 2 and "config.yaml:1" in run.stderr


def test_users_rules_see_the_metrics(logits):
    config = "logits: {tolerance: 1}\nrules: {far: {when: mean_kl_div > 0.01}}"
    reference, other = near_pair(20, 100)
    assert rules(logits(reference, other, config=config)) == {"far": "error"}
    assert rules(logits(reference, reference, config=config)) == {}
    other[0, 0] = -torch.inf
    assert "far" in rules(logits(reference, other, config=config))


def test_a_token_masked_on_one_side(logits):
    plain = noise(2, 4, 50)
    masked = plain.clone()
    masked[1, 2, plain[1, 2].argmin()] = -torch.inf
    reverse = logits(masked, plain)
    assert rules(reverse) == {} and reverse.report["logits"]["max_kl_div"] == pytest.approx(kl_of(masked, plain).max())
    run = logits(plain, masked)
    got = run.report["logits"]
    assert (run.code, rules(run)) == (0, {"infinite-kl": "warning"}) and "[1, 2]" in run.alarms[0]["message"]
    assert (got["infinite_kl_positions"], got["worst_position"]) == (1, 6)
    assert (got["max_kl_div"], got["mean_kl_div"], got["max_finite_kl_div"]) == (None, None, 0)
    assert logits(plain, masked, "--max-kl", 1e6).code == 1


@pytest.mark.parametrize(
    ("tokens", "value", "rule"),
    [(7, torch.nan, "non-finite"), (7, torch.inf, "non-finite"), (slice(None), -torch.inf, "missing-prediction")],
)
def test_rows_without_a_softmax_fail(logits, tokens, value, rule):
    good = noise(2, 4, 50)
    bad = good.clone()
    bad[1, 2, tokens] = value
    for run, culprit in ((logits(good, bad), "b.safetensors"), (logits(bad, good), "a.pt")):
        assert (run.code, rules(run), run.report["logits"]["positions_compared"]) == (1, {rule: "error"}, 7)
        assert culprit in run.alarms[0]["message"] and "[1, 2]" in run.alarms[0]["message"]


def test_comparing_nothing_is_no_pass(logits):
    padded = noise(4, 50)
    assert logits(padded, padded, "--headers-only").code == 2
    assert rules(logits(padded[:, :1], padded[:, 1:2].contiguous())) == {"single-token": "warning"}
    padded[3] = -torch.inf
    run = logits(padded, padded)
    assert (run.code, rules(run)) == (0, {"masked-position": "warning"})
    assert logits(padded[3:], padded[3:]).code == 2
    broken = torch.full((4, 50), torch.nan)
    assert logits(broken, broken).code == 1
    assert logits(broken, broken, config="ignore: [{rule: non-finite}]").code == 2


@pytest.mark.parametrize("kept", [0, 30, 1000])
def test_a_cut_file_is_a_finding(logits, tmp_path, kept):
    logits(*near_pair(20, 100))
    cut = tmp_path / "b.safetensors"
    cut.write_bytes(cut.read_bytes()[:kept])
    run = lens("logits", tmp_path / "a.pt", cut)
    assert run.code == 1 and run.report["logits"]["max_kl_div"] is None


def test_choosing_the_tensor(logits):
    reference, other = near_pair(5, 30)
    junk = torch.full((5, 30), torch.nan)
    run = logits({"out": {"logits": reference}, "loss": junk}, {"logits": other, "hidden": junk}, "--tolerance", 1)
    assert_agrees(run, reference, other)
    assert run.code == 0 and [c["coverage"]["tensors_read"] for c in run.report["checkpoints"]] == [1, 1]
    several = {"scores": other, "hidden": junk}
    assert_agrees(logits(reference, several, "--tensor", "scores"), reference, other)
    assert_agrees(logits(reference, several, "--exclude", "hidden"), reference, other)
    assert_agrees(logits({"x": reference, "y": junk}, several, "--tensor", "x,scores"), reference, other)
    unnamed = logits(reference, several)
    assert unnamed.code == 2 and all(word in unnamed.stderr for word in ("scores", "hidden", "--tensor"))
    assert logits(reference, other, "--tensor", "typo").code == 2


def test_trimming_and_regrouping(logits):
    reference, other = near_pair(2, 3, 70_000)
    short, flat = reference[..., :69_990], other.reshape(1, 6, -1)
    refused = logits(short, flat)
    assert refused.code == 2 and "--trim-vocab" in refused.stderr
    assert_agrees(logits(short, flat, "--trim-vocab"), short, other[..., :69_990])
    assert_agrees(logits(flat, short.contiguous(), "--trim-vocab"), flat[..., :69_990], short)
    assert_agrees(logits(reference, flat), reference, other)


@pytest.mark.parametrize(
    ("reference", "other", "words"),
    [
        (torch.zeros(2, 3, 9), torch.zeros(3, 2, 9), "positions differ"),
        (torch.zeros(4, 9), torch.zeros(5, 9), "positions differ"),
        (torch.zeros(4, 9), torch.zeros(4, 9, dtype=torch.int64), "token ids"),
        (torch.zeros(0, 9), torch.zeros(0, 9), "no logits"),
        (torch.zeros(()), torch.zeros(()), "axis"),
        (torch.zeros(2**21 + 1), torch.zeros(2**21 + 1), "limit"),
    ],
)
def test_refusals(logits, reference, other, words):
    run = logits(reference, other)
    assert run.code == 2 and words in run.stderr


@pytest.mark.parametrize(("positions", "rows"), [(30, 30), (500_001, 10)])
def test_table(logits, tmp_path, positions, rows):
    pair = near_pair(positions, 3)
    logits(*pair, "--csv", tmp_path / "t.csv")
    table = list(csv.DictReader((tmp_path / "t.csv").read_text().splitlines()))
    kl = kl_of(*pair)
    assert len(table) == rows and kl.argmax() in [int(row["position"]) for row in table]
    assert [float(row["kl_div"]) for row in table] == pytest.approx([kl[int(row["position"])] for row in table])


def test_terminal_shows_the_worst_position(logits, tmp_path):
    worst = logits(*near_pair(2, 9, 5000)).report["logits"]["worst_positions"][0]
    done = subprocess.run([LENS, "logits", "a.pt", "b.safetensors"], cwd=tmp_path, capture_output=True, text=True)
    row = next(line for line in done.stdout.splitlines() if line.strip().startswith(str(worst["index"])))
    assert {str(worst["reference_top5"][0]["id"]), str(worst["other_top5"][0]["id"])} <= set(row.split())
