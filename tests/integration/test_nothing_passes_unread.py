"""Corners in which a command could exit 0 without having read, or having verified, what was selected."""

import subprocess

import pytest
import torch
from safetensors.torch import save_file
from support import LENS, flip_lowest_bit, lens, noise
from test_quant import nvfp4

BASE = {"fc.weight": noise(64, 64), "logit_scale": noise(3, seed=1)}


@pytest.mark.parametrize("command", ["diff", "quant"])
def test_a_placeholder_is_not_compared(tmp_path, command):
    torch.save(BASE, tmp_path / "a.pth")
    torch.save(BASE | {"logit_scale": torch.empty(3, device="meta")}, tmp_path / "b.pth")
    run = lens(command, tmp_path / "a.pth", tmp_path / "b.pth")
    assert run.code == 2 and "logit_scale" in run.stderr
    assert lens(command, tmp_path / "a.pth", tmp_path / "b.pth", "--exclude", "logit_scale").code == 0


def test_a_checksum_is_verified_when_its_views_are_read_in_two_passes(tmp_path):
    flat = noise(3000)
    views = {"a.weight": flat[:1000], "b.weight": flat[2000:]}
    torch.save(views, tmp_path / "flat.pth")
    assert flip_lowest_bit(tmp_path / "flat.pth", flat)
    save_file({"a.weight": flat[:1000].clone(), "c.weight": flat[2000:].clone()}, tmp_path / "base.safetensors")
    run = lens("diff", tmp_path / "base.safetensors", tmp_path / "flat.pth", "--allow", "renamed")
    assert run.code == 1 and run.findings("checksum-mismatch")


def test_including_a_quantized_weight_includes_its_scales(tmp_path):
    parts, _ = nvfp4(noise(64, 64), compressed_tensors=True)
    parts["weight_scale"].view(torch.uint8)[3, 1] = 0x7F
    save_file({f"fc.{name}": part for name, part in parts.items()}, tmp_path / "m.safetensors")
    run = lens("analyze", tmp_path / "m.safetensors", "--include", "fc.weight")
    assert (run.code, run.flagged("non-finite"), run.stderr) == (1, {"fc.weight_scale"}, "")


def test_drift_of_a_tied_weight_by_its_second_name(tmp_path):
    for step in (1, 2):
        table = noise(50, 40) + step * 1e-4
        torch.save({"embed.weight": table, "lm_head.weight": table}, tmp_path / f"step_{step}.pth")
    run = lens("drift", tmp_path / "step_1.pth", tmp_path / "step_2.pth", "--include", "lm_head.*")
    assert run.code == 0 and run.report["drift"]["steps"][0]["rel_l2"] == pytest.approx(1e-4 / 0.02, rel=0.1)


@pytest.mark.parametrize("command", ["diff", "quant", "logits"])
def test_nan_in_the_base_is_blamed_on_the_base(tmp_path, command):
    values = noise(64, 64)
    save_file({"fc.weight": values}, tmp_path / "other.safetensors")
    values[2, 3] = float("nan")
    save_file({"fc.weight": values}, tmp_path / "base.safetensors")
    run = lens(command, tmp_path / "base.safetensors", tmp_path / "other.safetensors")
    assert [finding["checkpoint"] for finding in run.findings("non-finite")] == [str(tmp_path / "base.safetensors")]


def test_a_report_never_replaces_a_target_that_was_not_reached(tmp_path):
    index = tmp_path / "my.index.json"
    index.write_text("{}")
    done = subprocess.run([LENS, "diff", tmp_path / "absent", index, "--json", index], capture_output=True)
    assert (done.returncode, index.read_text()) == (2, "{}")


@pytest.mark.parametrize(("scale_columns", "noted"), [(4, set()), (3, {"fc.weight"})])
def test_a_layout_that_cannot_be_decoded_is_named(tmp_path, scale_columns, noted):
    parts, _ = nvfp4(noise(64, 64))
    parts["weight_scale"] = parts["weight_scale"][:, :scale_columns].contiguous()
    save_file({f"fc.{name}": part for name, part in parts.items()}, tmp_path / "m.safetensors")
    assert lens("analyze", tmp_path / "m.safetensors").flagged("undecoded-scheme") == noted
