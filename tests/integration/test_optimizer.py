"""The state of every torch optimizer: checked by default, in its own bucket, and outside `global`."""

import numpy as np
import pytest
import torch
from support import SEED, as_float64, lens, noise

OPTIMIZERS = ["Adadelta", "Adafactor", "Adagrad", "AdamW", "Adamax", "ASGD", "NAdam", "RAdam", "RMSprop", "Rprop"]


def trained(name):
    torch.manual_seed(SEED)
    model = torch.nn.Sequential(torch.nn.Linear(16, 32), torch.nn.Tanh(), torch.nn.Linear(32, 16))
    optimizer = getattr(torch.optim, name)(model.parameters())
    for step in range(3):
        optimizer.zero_grad()
        model(noise(8, 16, std=1, seed=step)).square().mean().backward()
        optimizer.step()
    return {"model": model.state_dict(), "optimizer": optimizer.state_dict()}


@pytest.fixture
def analyze(tmp_path):
    def run(saved, *options):
        torch.save(saved, tmp_path / "m.pt")
        return lens("analyze", tmp_path / "m.pt", *options)

    return run


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_state_saved_alone_is_recognized(analyze, name):
    run = analyze(trained(name)["optimizer"])
    assert (run.code, run.alarms, set(run.checkpoint["buckets"])) == (0, [], {"optimizer"})


def test_flags_choose_what_is_read_and_counted(analyze):
    saved = trained("AdamW")
    weights = list(saved["model"].values())
    state = [tensor for slots in saved["optimizer"]["state"].values() for tensor in slots.values()]
    for options, counted, skipped in [
        ([], weights, 0),
        (["--include-optimizer"], weights + state, 0),
        (["--skip-optimizer"], weights, len(state)),
    ]:
        checkpoint = analyze(saved, *options).checkpoint
        values = np.concatenate([as_float64(tensor).ravel() for tensor in counted])
        assert checkpoint["global"]["std"] == pytest.approx(values.std())
        assert checkpoint["coverage"]["tensors_skipped"] == skipped


@pytest.mark.parametrize(("value", "rule"), [(float("nan"), "non-finite"), (1e30, "extreme-spike")])
def test_bad_moment_fails_unless_skipped(analyze, value, rule):
    saved = trained("AdamW")
    saved["optimizer"]["state"][2]["exp_avg_sq"][1, 1] = value
    assert analyze(saved).flagged(rule) == {"optimizer.state.2.exp_avg_sq"}
    assert analyze(saved, "--skip-optimizer").code == 0
