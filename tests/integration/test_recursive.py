"""analyze --recursive, and --quiet."""

import os
import pickle
import pty
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest
import torch
import torch.distributed.checkpoint as dcp
from builders import cut, folder_with, llama, quiet, train
from safetensors.torch import save_file
from support import LENS, lens, noise, save_sharded, transformer

TESTS = Path(__file__).parents[1]
STATE = transformer(layers=2, width=32)


def small(path, seed=0):
    path.parent.mkdir(parents=True, exist_ok=True)
    save_file({"proj.weight": noise(32, 32, seed=seed)}, path)
    return path


def found(run, root):
    return sorted(os.path.relpath(checkpoint["target"], root) for checkpoint in run.report["checkpoints"])


def text(*args):
    return subprocess.run([LENS, *args], capture_output=True, text=True)


def test_each_kind_is_found_once(tmp_path):
    llama().save_pretrained(train(llama(), tmp_path / "run", steps=20))
    dcp.save(STATE, checkpoint_id=tmp_path / "dcp/step_1", no_dist=True)
    save_sharded(STATE, tmp_path / "both", save_file)
    save_sharded(STATE, tmp_path / "both", torch.save, "pytorch_model-{}-of-00003.bin", "pytorch_model.bin.index.json")
    (tmp_path / "both/onnx").mkdir()
    (tmp_path / "both/onnx/model.onnx").write_bytes(b"\x08\x07")
    folder_with(folder_with(tmp_path / "st", STATE) / "2_Dense", {"linear.weight": noise(32, 32)})
    for rank in (8, 16):
        small(tmp_path / f"loras/style_rank{rank}.safetensors", rank)
    small(tmp_path / ".trash/old.safetensors")
    (tmp_path / "loras/results.pkl").write_bytes(pickle.dumps({"accuracy": "high"}))
    (tmp_path / "loras/metadata.json").write_text("{}")
    run = lens("analyze", "-r", tmp_path, tmp_path / "loras")
    assert quiet(run) and found(run, tmp_path) == [
        *("both", "both/pytorch_model.bin.index.json", "dcp/step_1"),
        *("loras/style_rank16.safetensors", "loras/style_rank8.safetensors"),
        *("run", "run/checkpoint-10", "run/checkpoint-20", "st"),
    ]
    assert "1 alternative in other formats not checked" in text("analyze", "-r", tmp_path).stdout
    cut(tmp_path / "both/pytorch_model-00002-of-00003.bin")
    assert lens("analyze", tmp_path / "both").code == 0 and lens("analyze", "-r", tmp_path).code == 1


def test_a_save_with_deepspeeds_tag_is_one_checkpoint(tmp_path):
    save = shutil.copytree(TESTS / "fixtures/ranks/trainer-zero3", tmp_path / "run") / "checkpoint-4"
    assert found(lens("analyze", "-r", tmp_path), tmp_path) == ["run/checkpoint-4"]
    (save / "trainer_state.json").unlink()
    assert lens("analyze", "-r", tmp_path).findings("unfinished-save")


def test_a_sealed_or_abandoned_folder_without_weights_does_not_pass(tmp_path):
    small(tmp_path / "good.safetensors")
    assert lens("analyze", small(tmp_path / "sealed/own.safetensors").parent, "--seal").code == 0
    (tmp_path / "sealed/own.safetensors").unlink()
    (tmp_path / "checkpoint-4").mkdir()
    (tmp_path / "checkpoint-4/config.json").write_text("{}")
    run = lens("analyze", "-r", tmp_path)
    assert run.code == 2 and found(run, tmp_path) == ["checkpoint-4", "good.safetensors", "sealed"]


def test_a_hub_cache(tmp_path):
    def add(repository, commit, name, data):
        blob = tmp_path / repository / "blobs" / f"{abs(hash(data)):040x}"
        link = tmp_path / repository / "snapshots" / commit / name
        for path in (blob, link):
            path.parent.mkdir(parents=True, exist_ok=True)
        blob.write_bytes(data)
        link.symlink_to(blob)

    weights = small(tmp_path / ".scratch/m.safetensors").read_bytes()
    for commit in ("aa", "bb"):
        add("models--a--model", commit, "model.safetensors", weights)
        add("models--a--lora", commit, "style.safetensors", weights)
    index = b'{"metadata": {}, "weight_map": {"a": "pytorch_model-00001-of-00002.bin"}}'
    add("models--a--model", "aa", "pytorch_model.bin.index.json", index)
    add("models--a--settings", "cc", "config.json", b"{}")
    (tmp_path / "models--a--model/.no_exist/aa").mkdir(parents=True)
    (tmp_path / "models--a--model/.no_exist/aa/pytorch_model.bin").touch()
    run = lens("analyze", "-r", tmp_path)
    assert run.code == 0 and found(run, tmp_path) == [
        "models--a--lora/snapshots/aa/style.safetensors",
        *("models--a--model/snapshots/aa", "models--a--model/snapshots/bb"),
    ]


def test_links_are_followed_once_and_a_file_goes_by_its_own_name(tmp_path):
    store = tmp_path / "store"
    small(store / "y/real.safetensors")
    small(tmp_path / "disk2/far.safetensors")
    (store / "x").mkdir()
    links = {"x/to_y": "../y", "y/to_x": "../x", "a": "y", "a.safetensors": "y/real.safetensors", "self": "self"}
    for link, target in (links | {"more": "../disk2", "up": ".."}).items():
        (store / link).symlink_to(target)
    run = lens("analyze", "-r", store)
    assert quiet(run) and found(run, store) == ["more/far.safetensors", "y/real.safetensors"]


def test_what_cannot_be_read_is_listed_and_the_rest_is_checked(tmp_path):
    small(tmp_path / "good.safetensors")
    (tmp_path / "dangling.safetensors").symlink_to("absent")
    os.mkfifo(tmp_path / "pipe.pt")
    (tmp_path / "net.tflite").write_bytes(b"\0\0\0\0TFL3" + bytes(range(200)))
    cut(small(tmp_path / "sub/cut.safetensors"))
    run = lens("analyze", "-r", tmp_path)
    statuses = {os.path.basename(entry["target"]): entry["status"] for entry in run.report["checkpoints"]}
    unread = dict.fromkeys(["dangling.safetensors", "pipe.pt", "net.tflite"], "incomplete")
    assert run.code == 2 and statuses == unread | {"good.safetensors": "pass", "cut.safetensors": "fail"}
    lines = text("analyze", "-r", tmp_path).stdout.splitlines()
    assert [line.split()[0] for line in lines[-6:] if line] == ["INCOMPLETE"] * 3 + ["FAIL", "INCOMPLETE"]
    assert "truncated" in lines[-3] and "1 of 5 checkpoints pass" in lines[-1]
    assert "pipe.pt is a pipe" in text("analyze", "-r", tmp_path, "--verbose").stderr


def test_an_empty_store_does_not_pass(tmp_path):
    (tmp_path / "README.md").write_text("nothing yet")
    assert lens("analyze", "-r", tmp_path).code == lens("analyze", "-r", tmp_path / "absent").code == 2


def test_files_with_an_equal_claim_stand_alone(tmp_path):
    for name in "ab":
        save_sharded(STATE, tmp_path, save_file, name + "-{}-of-00003.safetensors", f"{name}.safetensors.index.json")
    run = lens("analyze", "-r", tmp_path)
    assert quiet(run) and found(run, tmp_path) == ["a.safetensors.index.json", "b.safetensors.index.json"]


def test_a_store_is_sealed_in_one_run(tmp_path):
    for i in range(3):
        small(tmp_path / f"{i}.safetensors", i)
    cut(tmp_path / "1.safetensors")
    assert "2 sealed" in text("analyze", "-r", tmp_path, "--seal").stdout
    assert "2 of 3 checkpoints pass, proven by checksums" in text("analyze", "-r", tmp_path).stdout


def test_many_targets_are_summed_up_too(tmp_path):
    files = [small(tmp_path / f"{i}.safetensors", i) for i in range(30)]
    assert len(text("analyze", *files).stdout.splitlines()) == 1
    assert text("analyze", *files, "--verbose").stdout.count("Coverage") == 30


def test_a_terminal_shows_one_bar_for_the_store(tmp_path):
    """It is drawn after half a second, so the store grows until one run lasts that long."""
    model = tmp_path / "first.safetensors"
    save_file(transformer(), model)
    for size in (300, 1000, 3000, 10_000):
        for i in range(size):
            with suppress(FileExistsError):
                os.link(model, tmp_path / f"{i}.safetensors")
        ours, theirs = pty.openpty()
        command = [LENS, "analyze", "-r", tmp_path, "--num-workers", "1"]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=theirs, env={"TERM": "xterm"}) as process:
            os.close(theirs)
            with suppress(OSError), open(ours, "rb", buffering=0) as screen:
                shown = screen.read(200).decode()
                process.terminate()
                assert "%" in shown and "GiB" in shown
                return
    pytest.fail("no bar was drawn")


def test_quiet_leaves_the_verdict_and_the_findings(tmp_path):
    good, bad = folder_with(tmp_path / "good", STATE), tmp_path / "bad.pt"
    torch.save({name: tensor * torch.nan for name, tensor in STATE.items()}, bad)
    assert len(text("analyze", "--quiet", good).stdout.splitlines()) == 1
    assert len(text("diff", "-q", good, good).stdout.splitlines()) == 1
    shown = text("analyze", "-q", bad).stdout
    assert shown.startswith("FAIL") and "non-finite" in shown and "Coverage" not in shown
    assert text("analyze", "-q", "-v", good).returncode == 2
