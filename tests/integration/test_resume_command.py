"""Which save `lens resume` picks, what it reads for that, and what a script gets."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import ckpt_lens
import pytest
import torch
from aws_mock import serving, variables
from builders import cut, edit_torch
from rank_files import save_megatron, save_zero
from support import LENS, flip_lowest_bit, lens, noise, transformer

STATE = transformer(layers=1, width=16)
UP = "model.layers.0.mlp.up_proj.weight"


def optimizer_at(step):
    moments = [dict(step=torch.tensor(float(step)), exp_avg=t / 9, exp_avg_sq=t * t) for t in STATE.values()]
    return {"state": dict(enumerate(moments)), "param_groups": [{"lr": 0.01, "params": [*range(len(STATE))]}]}


def write(path, step):
    path.parent.mkdir(parents=True, exist_ok=True)
    torch.save({"model": STATE, "optimizer": optimizer_at(step), "step": step}, path)
    return path


def resume(*arguments):
    return subprocess.run([LENS, "resume", *map(str, arguments)], capture_output=True, text=True)


def picked(folder, *options):
    done = resume(folder, *options)
    assert (done.returncode == 0) == bool(done.stdout), done.stderr
    return os.path.relpath(done.stdout.removesuffix("\n"), folder) if done.stdout else done.returncode


@pytest.mark.parametrize(
    ("saves", "expected"),
    [
        ({"step_9.pt": 9, "step_10.pt": 10}, "step_10.pt"),
        ({"epoch=0-step=90.ckpt": 90, "last.ckpt": 80}, "epoch=0-step=90.ckpt"),
        ({"epoch=0-step=90.ckpt": 90, "last.ckpt": 80, "last-v1.ckpt": 95}, "last-v1.ckpt"),
        ({"epoch=1.ckpt": 90, "hpc_ckpt_1.ckpt": 99, "best.ckpt": 50}, "hpc_ckpt_1.ckpt"),
        ({"step_10.pt": 10, "interrupted.pt": 14}, "interrupted.pt"),
        ({"ckpt.pt": 10}, "ckpt.pt"),
        ({"loss=0.654.ckpt": 10, "loss=0.321.ckpt": 30, "loss=0.400.ckpt": 20}, "loss=0.321.ckpt"),
        ({"ckpt_500.pt": 500, "ckpt_2k.pt": 2000}, "ckpt_2k.pt"),
        ({"step_10.pt": 10, "step_20_eval_loss_0.3.pt": 20}, "step_20_eval_loss_0.3.pt"),
        ({"run1_step_10/state.pt": 10, "run1_step_20/state.pt": 20}, "run1_step_20"),
        ({"step_10/state.pt": 10, "step_10/optimizer.pt.bak": 5, "step_20/state.pt": 20}, "step_20"),
        ({"checkpoint_9": 9, "checkpoint_10": 10}, "checkpoint_10"),
        ({"checkpoint_10.ours": 10}, 2),
        ({"checkpoints/step_5.pt": 5, "eval_10/a.pt": 10, "eval_20/a.pt": 20}, "checkpoints/step_5.pt"),
        ({"checkpoint-5/state.pt": 5, "tmp-checkpoint-10/state.pt": 10}, "checkpoint-5"),
        ({"5/state.pt": 5, "10/state.pt": 10, "llama-7b/state.pt": 99}, "10"),
        ({"a b$(x)é/step_1.pt": 1}, 2),
        ({"lightning_logs/version_0/checkpoints/epoch=0-step=5.ckpt": 5}, 2),
        ({"state.pt": 7}, "."),
        ({}, 1),
    ],
)
def test_the_newest_is_picked(tmp_path, saves, expected):
    for name, step in saves.items():
        write(tmp_path / name, step)
    (tmp_path / "wandb").mkdir()
    (tmp_path / "slurm-123.out").write_text("log")
    assert picked(tmp_path) == expected


def test_drift_too_goes_by_the_step_and_not_by_the_loss(tmp_path):
    for name, step in {"loss=0.654.ckpt": 10, "loss=0.321.ckpt": 30, "loss=0.400.ckpt": 20}.items():
        edit_torch(
            write(tmp_path / name, step), lambda saved: [t.add_(saved["step"] / 1e5) for t in saved["model"].values()]
        )
    assert lens("drift", tmp_path).report["drift"]["last_healthy"] == str(tmp_path / picked(tmp_path))


def test_where_only_the_optimizer_knows_the_step(tmp_path):
    for name, step in {"step_4.pt": 4, "epoch_0.pt": 5, "best.pt": 3}.items():
        edit_torch(write(tmp_path / name, step), lambda saved: saved.pop("step"))
    assert picked(tmp_path) == "epoch_0.pt"


def test_a_link_that_is_out_of_reach_is_not_passed_over(tmp_path):
    write(tmp_path / "step_1.pt", 1)
    (tmp_path / "step_2.pt").symlink_to("unmounted/step_2.pt")
    assert picked(tmp_path) == 2


@pytest.mark.parametrize("second", ["pytorch_model_1.bin", "unet/model.pt"])
def test_a_save_that_has_lost_one_of_its_models(tmp_path, second):
    for step in (1, 2, 3):
        (save := tmp_path / f"step_{step}").mkdir()
        torch.save(STATE, save / "pytorch_model.bin")
        torch.save(optimizer_at(step), save / "optimizer.pt")
    (tmp_path / "step_2/unet").mkdir()
    torch.save({"w": noise(4, 4)}, tmp_path / "step_2" / second)
    assert picked(tmp_path) == "step_3"  # An export was added to one save.
    shutil.copytree(tmp_path / "step_2", tmp_path / "step_1", dirs_exist_ok=True)
    assert picked(tmp_path) == "step_2" and f"lacks {second.split('/')[0]}" in resume(tmp_path).stderr


@pytest.mark.parametrize("half", "GD")
@pytest.mark.parametrize("damage", [cut, Path.unlink])
def test_a_gan_needs_both_of_its_files(tmp_path, half, damage):
    for name in ("G_20", "D_20", "G_40", "D_40"):
        write(tmp_path / f"{name}.pth", int(name[2:]))
    assert picked(tmp_path) == "G_40.pth"
    damage(tmp_path / f"{half}_40.pth")
    assert picked(tmp_path) == "G_20.pth"


def test_lost_second_moments_would_wreck_the_run(tmp_path):
    write(tmp_path / "step_1.pt", 1)
    edit_torch(write(tmp_path / "step_2.pt", 2), lambda saved: saved["optimizer"]["state"][1]["exp_avg_sq"].zero_())
    assert picked(tmp_path) == "step_1.pt" and "lost-moments" in resume(tmp_path).stderr


def test_a_mistyped_folder_is_not_a_run_without_saves(tmp_path):
    assert picked(tmp_path / "typo") == 2


def test_a_script_gets_the_path_and_a_person_the_reasons(tmp_path):
    run = tmp_path / "a b$(x)é"
    good, _ = write(run / "step_1.pt", 1), cut(write(run / "step_2.pt", 2))
    (run / "step_3.pt").touch()
    (run / "last.pt").symlink_to("step_4.pt")
    done = resume(f"{run}/", "--junit", tmp_path / "j.xml", "--csv", tmp_path / "t.csv", "--html", tmp_path / "p.html")
    assert (done.returncode, done.stdout) == (0, f"{good}\n") and done.stderr.startswith("PASS  resume from")
    assert all(word in done.stderr.split("Passed over")[1] for word in ("truncated", "empty-file", "last.pt"))
    assert (tmp_path / "t.csv").read_text().splitlines()[-1].endswith(",1,resumes,")
    report = lens("resume", run).report
    assert [(Path(save["checkpoint"]).name, save["step"], save["rules"]) for save in report["resume"]["rejected"]] == [
        ("last.pt", None, []),
        ("step_3.pt", 3, ["empty-file"]),
        ("step_2.pt", 2, ["truncated"]),
    ]
    assert report["status"] == "pass" and [save["status"] for save in report["checkpoints"]] == ["fail", "fail", "pass"]


def test_a_log_on_standard_error_is_not_overwritten(tmp_path):
    write(tmp_path / "step_1.pt", 1)
    script = f'echo before >&2; {LENS} resume "$0"; echo after >&2'
    with open(tmp_path / "job.log", "w") as log:
        subprocess.run(["sh", "-c", script, tmp_path], stderr=log, check=True)
    assert [line.split()[0] for line in (tmp_path / "job.log").read_text().splitlines()] == ["before", "PASS", "after"]


def test_values_count_unless_only_headers_are_read(tmp_path):
    write(tmp_path / "step_1.pt", 1)
    assert flip_lowest_bit(write(tmp_path / "step_2.pt", 2), STATE[UP])
    edit_torch(
        write(tmp_path / "step_3.pt", 3), lambda saved: saved["optimizer"]["state"][1]["exp_avg"].fill_(torch.nan)
    )
    assert picked(tmp_path) == picked(tmp_path, "--fail-on", "never") == "step_1.pt"
    assert picked(tmp_path, "--headers-only") == "step_3.pt"
    (tmp_path / "step_1.pt").unlink()
    assert picked(tmp_path, "--fail-on", "never") == 1


@pytest.mark.parametrize("kind", ["format", "unknown-file", "payload"])
def test_a_save_that_cannot_be_checked_stops_the_search(tmp_path, kind):
    write(tmp_path / "step_1/state.pt", 1)
    newest = write(tmp_path / "step_2/state.pt", 2)
    if kind == "format":
        newest.with_name("critic.onnx").write_bytes(b"\x08\x07\x12\x07pytorch" + bytes(range(200)))
    elif kind == "unknown-file":
        newest.rename(newest.with_suffix(".ours")).write_bytes(bytes(range(256)) * 9)
    else:
        edit_torch(newest, lambda saved: saved.update(booster=noise(99999).numpy().tobytes()))
    assert picked(tmp_path) == 2
    report = lens("resume", tmp_path).report
    assert (report["status"], report["resume"]["checkpoint"]) == ("incomplete", None)
    assert report["resume"]["unchecked"] == str(newest.parent)


def test_a_rule_of_ones_own_decides_too(tmp_path):
    write(tmp_path / "step_1.pt", 1)
    edit_torch(write(tmp_path / "step_2.pt", 2), lambda saved: saved["model"][UP].mul_(4))
    rule = "rules: {large: {match: {bucket: kernel}, when: max_abs > 0.2, severity: error}}"
    (tmp_path / "rules.yaml").write_text(rule)
    assert picked(tmp_path, "--config", tmp_path / "rules.yaml") == "step_1.pt"
    (tmp_path / "rules.yaml").write_text(rule.replace("bucket: kernel", "name: typo"))
    assert picked(tmp_path, "--config", tmp_path / "rules.yaml") == 2
    (tmp_path / "rules.yaml").write_text("extends: []")
    done = resume(tmp_path, "--config", tmp_path / "rules.yaml")
    assert done.returncode == 2 and "Add lens:trainers" in done.stderr


def test_an_optimizer_in_a_file_beside_the_model(tmp_path):
    for step in (1, 2, 3):
        torch.save(STATE, tmp_path / f"model_{step}.pt")
        torch.save(optimizer_at(step), tmp_path / f"optimizer_{step}.pt")
    assert picked(tmp_path) == "model_3.pt"
    (tmp_path / "optimizer_3.pt").unlink()
    cut(tmp_path / "optimizer_2.pt")
    assert picked(tmp_path) == "model_1.pt"


@pytest.mark.parametrize(
    ("latest", "expected", "is_noted"),
    [("global_step20", 20, False), ("global_step10\n", 10, False), ("", 20, True), (None, 20, True)],
)
def test_deepspeeds_latest(tmp_path, latest, expected, is_noted):
    for step in (10, 20):
        save_zero(STATE, tmp_path / f"global_step{step}", 2, 2, step)
    if latest is not None:
        (tmp_path / "latest").write_text(latest)
    assert picked(tmp_path) == f"global_step{expected}" and ("tell DeepSpeed" in resume(tmp_path).stderr) == is_noted


def test_megatrons_tracker(tmp_path):
    for step in (10, 20, 30):
        more = dict(iteration=step, optimizer={"optimizer": {"param_groups": [{"lr": 0.1}]}})
        save_megatron({"output_layer.weight": noise(16, 8)}, tmp_path / f"iter_{step:07}", 2, **more)
    (tmp_path / "latest_checkpointed_iteration.txt").write_text("20")
    assert picked(tmp_path) == "iter_0000020" and "tell" not in resume(tmp_path).stderr
    shutil.rmtree(tmp_path / "iter_0000020/mp_rank_01")
    assert picked(tmp_path) == "iter_0000010" and "does not name iter_0000010" in resume(tmp_path).stderr


def test_a_remote_run_is_read_only_as_far_back_as_it_must(tmp_path):
    run = shutil.copytree(Path(__file__).parents[1] / "fixtures/ranks/trainer-zero3", tmp_path / "run")
    for step in (2, 6):
        shutil.copytree(run / "checkpoint-4", run / f"checkpoint-{step}")
    (run / "checkpoint-6/trainer_state.json").unlink()
    with serving(tmp_path) as aws:
        aws.objects = {str(file.relative_to(tmp_path)): file.read_bytes() for file in run.rglob("*") if file.is_file()}
        report = aws.lens("s3://runs/run", command="resume", **variables("env")).report
    assert report["resume"]["checkpoint"].rstrip("/") == "s3://runs/run/checkpoint-4"
    assert [save["rules"] for save in report["resume"]["rejected"]] == [["unfinished-save"]]
    assert [save["coverage"]["tensors_read"] > 0 for save in report["checkpoints"]] == [False, True]
    assert not [path for path in aws.paths if "checkpoint-2" in path]


def test_the_recipes_slurm_script(tmp_path):
    page = (Path(__file__).parents[2] / "docs/recipes/training.md").read_text()
    script = 'srun() { echo "$@"; }\n' + page.split("```bash\n")[1].split("```")[0]
    env = os.environ | {"PATH": f"{Path(shutil.which(LENS)).absolute().parent}:{os.environ['PATH']}"}

    def job():
        done = subprocess.run(["bash", "-c", script], cwd=tmp_path, env=env, capture_output=True, text=True)
        return done.returncode, done.stdout.split()[4:]

    assert job() == (0, [])
    cut(write(tmp_path / "runs/llama/checkpoint-2/state.pt", 2))
    assert job() == (1, [])
    write(tmp_path / "runs/llama/checkpoint-1/state.pt", 1)
    assert job() == (0, ["--resume_from_checkpoint", "runs/llama/checkpoint-1"])


def test_python(tmp_path, monkeypatch):
    monkeypatch.setenv("LENS_EXECUTABLE", shutil.which(LENS))
    assert ckpt_lens.resume(tmp_path).data["resume"]["checkpoint"] is None and not ckpt_lens.resume(tmp_path).passed
    good, _ = write(tmp_path / "step_1.pt", 1), cut(write(tmp_path / "step_2.pt", 2))
    assert ckpt_lens.resume(tmp_path).raise_for_status().data["resume"]["checkpoint"] == str(good)
    with pytest.raises(ckpt_lens.CouldNotCheck):
        ckpt_lens.resume(tmp_path / "typo")


def test_runs_that_are_killed_around_their_saves():
    here = Path(__file__).parent
    env = os.environ | {"PYTHONPATH": str(here.with_name("acceptance"))}
    done = subprocess.run([sys.executable, here / "kills.py", "5"], env=env, capture_output=True, text=True)
    assert done.returncode == 0 and len(done.stdout.splitlines()) == 2, done.stderr[-3000:]
