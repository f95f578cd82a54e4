"""Runs the calibration script on a few architectures, chosen for the odd values that they start with."""

import subprocess
import sys
from pathlib import Path

from safetensors.torch import load_file, save_file

SCRIPT = Path(__file__).parents[1] / "calibration" / "healthy_architectures.py"
TRANSFORMERS = ["llama", "blip_vision_model", "encodec", "ibert", "qwen3_5_text", "rf_detr"]
DIFFUSERS = ["ControlNetModel", "PriorTransformer", "DDPMPipeline"]


def score(folder):
    targets = [f"transformers/{name}" for name in TRANSFORMERS] + [f"diffusers/{name}" for name in DIFFUSERS]
    return subprocess.run([sys.executable, SCRIPT, "--keep", folder, *targets], capture_output=True, text=True)


def test_healthy_models_pass_and_a_damaged_one_is_counted(tmp_path):
    done = score(tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "transformers: 6 built, 0 not buildable small, 6 pass" in done.stdout
    assert "diffusers: 3 built, 0 not buildable small, 3 pass" in done.stdout

    path = tmp_path / "transformers/llama/model.safetensors"
    state = {name: tensor.clone() for name, tensor in load_file(path).items()}
    state["model.norm.weight"][0] = float("nan")
    save_file(state, path, {"format": "pt"})
    done = score(tmp_path)
    assert done.returncode == 1 and "5 pass, 0 with warnings, 0 uninitialised, 1 fail" in done.stdout
