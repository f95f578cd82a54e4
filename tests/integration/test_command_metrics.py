"""The metrics that `lens drift` and `lens quant` give to rules, against their definitions."""

import numpy as np
import pytest
import torch
from builders import as_fp8, folder_with, projections
from support import lens, noise, transformer
from test_drift import Q, save, walk


def metrics_of(tmp_path, tensor, names, command, *operands):
    """Has a rule print the metrics. Returns a dict for each comparison, with None for what is undefined."""
    message = " ".join(f"{{{name}}}" for name in names)
    rule = f"{{commands: [{command}], match: {{name: {tensor}}}, when: diff_norm >= 0, message: '{message}'}}"
    (tmp_path / "probe.yaml").write_text(f"version: 1\nrules: {{probe: {rule}}}")
    findings = lens(command, *operands, "--config", tmp_path / "probe.yaml").findings("probe")
    rows = [[None if word == "undefined" else float(word) for word in f["message"].split()] for f in findings]
    return [dict(zip(names, row, strict=True)) for row in rows]


def near(value):
    return pytest.approx(float(value), rel=2e-3)


def test_a_jump_is_held_against_the_past_the_peers_and_the_model(tmp_path):
    states = walk(4)
    states[3][Q] = states[3][Q] + noise(32, 32, std=0.01, seed=77)
    names = "has_history jump own_jump model_jump jump_over_model move_to_peers move_to_model first_move_to_peers"
    names += " lead moves_alone relative_move is_damage step_count earlier_step_count"
    first, _, last = metrics_of(tmp_path, Q, names.split(), "drift", *save(tmp_path, states))
    assert (first["has_history"], first["jump"], first["own_jump"], first["earlier_step_count"]) == (0, None, 0, 0)
    assert first["first_move_to_peers"] == first["move_to_peers"] == pytest.approx(1, abs=0.2)
    assert last["own_jump"] == last["jump"] == pytest.approx(50, rel=0.2)
    assert last["jump_over_model"] == near(last["jump"] / max(last["model_jump"], 1))
    assert last["lead"] == min(last["move_to_peers"], last["move_to_model"])
    assert last["relative_move"] == near((states[3][Q] - states[2][Q]).norm() / states[3][Q].norm())
    assert [last[name] for name in ("has_history", "first_move_to_peers", "moves_alone", "is_damage")] == [1, 0, 0, 0]
    assert (last["step_count"], last["earlier_step_count"]) == (5, 5)


def test_a_tensor_that_moves_alone_has_no_lead(tmp_path):
    (state,) = walk(1)
    paths = save(tmp_path, [state, state | {Q: state[Q] * 2}])
    (found,) = metrics_of(tmp_path, Q, ["moves_alone", "lead", "typical_rel_l2", "norm_exploded"], "drift", *paths)
    assert found == {"moves_alone": 1, "lead": None, "typical_rel_l2": 0, "norm_exploded": 0}


def test_a_first_step_is_sudden_against_the_norm_or_the_next_step(tmp_path):
    (state,) = walk(1)
    grown = [{name: t * factor for name, t in state.items()} for factor in (1, 1, 9, 9.1)]
    paths = save(tmp_path, grown)[1:]
    names = ["suddenness", "typical_rel_l2", "norm_exploded"]
    assert metrics_of(tmp_path, Q, names, "drift", *paths[:2])[0] == dict(
        zip(names, (near(8), near(8), 1), strict=True)
    )
    assert metrics_of(tmp_path, Q, names, "drift", *paths)[0]["suddenness"] == near(8 / 0.1 / 4)


def test_a_weight_is_held_against_its_type_and_its_peers(tmp_path):
    base = transformer(layers=3)
    noisy = as_fp8(base | {Q: base[Q] + noise(*base[Q].shape, std=float(base[Q].std()) / 2, seed=9)})
    names = "sqnr_db expected_sqnr_db excess_db type_explains_error usual_sqnr_db peer_sqnr_db below_peers_db"
    names += " scheme_sqnr_db below_scheme_db cosine likeness rel_l2 change_size"
    folders = folder_with(tmp_path / "base", base), folder_with(tmp_path / "q", noisy)
    (found,) = metrics_of(tmp_path, Q, names.split(), "quant", *folders)
    assert found["sqnr_db"] == pytest.approx(20 * np.log10(2), abs=0.3)
    for gap, level in (("excess", "expected"), ("below_peers", "peer"), ("below_scheme", "scheme")):
        assert found[f"{gap}_db"] == near(found[f"{level}_sqnr_db"] - found["sqnr_db"])
    assert (found["usual_sqnr_db"], found["type_explains_error"]) == (found["peer_sqnr_db"], 0)
    assert (found["likeness"], found["change_size"]) == (found["cosine"], found["rel_l2"])
    assert metrics_of(tmp_path, projections(base)[0], ["type_explains_error"], "quant", *folders) == [
        {"type_explains_error": 1}
    ]


def test_a_base_of_zeros_has_no_cosine_and_no_sqnr(tmp_path):
    state = transformer(layers=3)
    folders = (
        folder_with(tmp_path / "base", state | {Q: torch.zeros_like(state[Q])}),
        folder_with(tmp_path / "q", state),
    )
    expected = {"is_base_zero": 1, "has_cosine": 0, "likeness": 0, "has_sqnr": 0, "excess_db": 0, "below_peers_db": 0}
    expected |= {"rel_l2": None, "change_size": near(state[Q].norm())}
    assert metrics_of(tmp_path, Q, list(expected), "quant", *folders) == [expected]
