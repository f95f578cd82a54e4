"""--seal, and the seals that every command verifies."""

import json
import os
import pickle
import random
import shutil
import subprocess

import gguf
import joblib
import numpy as np
import pytest
import torch
import zstandard
from builders import cut, edit_json, folder_with, llama, moved, quiet, train, write_gguf
from safetensors.torch import load_file, save_file
from servers import Reply, files_in
from support import LENS, flip_lowest_bit, lens, noise, overwrite, save_sharded, transformer

UP = "model.layers.1.mlp.up_proj.weight"
STATE = transformer(layers=2, width=32)


def sealed(target, *flags):
    run = lens("analyze", target, "--seal", *flags)
    assert run.code == 0 and run.checkpoint["coverage"]["seal_written"], run.stderr
    return target


def is_proven(run):
    coverage = run.checkpoint["coverage"]
    return run.code == 0 and coverage["bytes_checksummed"] >= coverage["bytes_read"] > 0


def rules(run):
    return {finding["rule"] for finding in run.alarms}


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return train(llama(), tmp_path_factory.mktemp("run"), steps=20)


@pytest.fixture
def save(trained, tmp_path):
    return sealed(shutil.copytree(trained, tmp_path / "run") / "checkpoint-20")


WRITERS = {
    "m.safetensors": lambda path: save_file(STATE, path, {"note": "x" * 2000}),
    "legacy.pt": lambda path: torch.save({"model": STATE, "lr": 0.1}, path, _use_new_zipfile_serialization=False),
    "zip.pt": lambda path: torch.save({name: tensor[:2].clone() for name, tensor in STATE.items()}, path),
    "m.pkl": lambda path: path.write_bytes(pickle.dumps({str(i): (STATE[UP][i].numpy(), i / 7) for i in range(9)})),
    "m.joblib": lambda path: joblib.dump({"w": STATE[UP].numpy(), "text": "ab" * 300}, path, compress=("zlib", 1)),
    "m.npy": lambda path: np.save(path, STATE[UP].numpy()),
    "m.gguf": lambda path: write_gguf(path, layers=1),
}


@pytest.mark.parametrize("name", WRITERS)
def test_no_flipped_bit_passes(tmp_path, name):
    WRITERS[name](path := tmp_path / name)
    data, chance = sealed(path).read_bytes(), random.Random(name)
    assert is_proven(lens("analyze", path))
    for offset in chance.sample(range(len(data)), 20) + chance.sample(range(120), 10) + [len(data) - 1]:
        overwrite(path, offset, bytes([data[offset] ^ 1 << chance.randrange(8)]))
        assert lens("analyze", path).code != 0, offset
        overwrite(path, offset, data[offset : offset + 1])


def test_it_adds_one_file_and_the_trainer_still_resumes(trained, save):
    before = contents(trained / "checkpoint-20")
    assert {name: data for name, data in contents(save).items() if name != "lens.manifest"} == before
    run = lens("analyze", save)
    assert quiet(run) and is_proven(run) and run.checkpoint["coverage"]["seals_verified"] == [f"{save}/lens.manifest"]
    assert lens("resume", save.parent).report["resume"]["step"] == 20
    train(llama(), save.parent, steps=30, resume=True)
    assert quiet(lens("drift", save.parent))


def test_every_command_verifies_it(save):
    model, older = save / "model.safetensors", save.parent / "checkpoint-10"
    copy = shutil.copytree(save, save.parent / "copy", ignore=shutil.ignore_patterns("lens.manifest"))
    commands = [("analyze", model), ("diff", save, copy), ("diff", copy, save), ("quant", copy, save)]
    commands += [("drift", older, save), ("analyze", save, "--config", "lens:weightlens")]
    assert not any(lens(*command).findings("checksum-mismatch") for command in commands)
    assert flip_lowest_bit(model, load_file(model)[UP].clone())
    shutil.copy(model, copy)
    for command in commands:
        run = lens(*command)
        assert run.code == 1 and run.flagged("checksum-mismatch") == {UP}, command
    shutil.rmtree(copy)
    assert lens("resume", save.parent).report["resume"]["step"] == 10


def test_verifying_it_changes_no_other_finding_of_diff(tmp_path):
    state = STATE | {UP.replace(".1.", ".0."): STATE[UP].clone()}
    a, b = folder_with(tmp_path / "a", state), folder_with(tmp_path / "b", state)
    sealed(b)
    run = lens("diff", a, b, "--fail-on", "warning")
    assert quiet(run) and run.report["checkpoints"][1]["coverage"]["bytes_checksummed"] > 0


@pytest.mark.parametrize("command", [["analyze"], ["analyze", "--headers-only"], ["tree"]])
def test_a_changed_setting_is_found_without_the_weights(save, command):
    text = (save / "config.json").read_text()
    (save / "config.json").write_text(text.replace("1e-06", "1e-07"))
    run = lens(*command, save)
    [finding] = run.alarms
    assert run.code == 1 and finding["file"].endswith("config.json") and "lens analyze --seal" in finding["advice"]


@pytest.mark.parametrize("flags", [[], ["--fail-on", "never"], ["--config", "ignore.yaml"], ["--exclude", UP]])
def test_it_never_blesses_a_change(tmp_path, flags):
    (tmp_path / "ignore.yaml").write_text("version: 1\nrules: {checksum-mismatch: {severity: info}}\n")
    folder = sealed(folder_with(tmp_path / "m", STATE))
    seal = (folder / "lens.manifest").read_bytes()
    assert flip_lowest_bit(folder / "model.safetensors", STATE[UP])
    lens("analyze", folder, "--seal", *flags, cwd=tmp_path)
    assert (folder / "lens.manifest").read_bytes() == seal and lens("analyze", folder).code == 1
    (folder / "lens.manifest").unlink()
    assert is_proven(lens("analyze", sealed(folder)))


def test_a_file_is_not_sealed_against_its_folders_seal(tmp_path):
    model = sealed(folder_with(tmp_path, STATE)) / "model.safetensors"
    assert flip_lowest_bit(model, STATE[UP])
    assert lens("analyze", model, "--seal").code == 1 and len(list(tmp_path.iterdir())) == 2


def test_what_does_not_pass_is_not_sealed(tmp_path):
    (tmp_path / "idle.yaml").write_text("version: 1\nrules: {mine: {match: {name: absent}, when: std > 1}}\n")
    bad, good = (
        folder_with(tmp_path / "bad", STATE | {UP: STATE[UP] * torch.nan}),
        folder_with(tmp_path / "good", STATE),
    )
    assert lens("analyze", bad, "--seal", "--fail-on", "never").report["status"] == "fail"
    assert lens("analyze", good, "--seal", "--config", tmp_path / "idle.yaml").code == 2
    assert lens("analyze", good, "--seal", "--headers-only").code == 2
    assert not list(tmp_path.rglob("*.manifest"))


@pytest.mark.parametrize(
    "name, rule", [("optimizer.pt", "missing-tensor"), ("generation_config.json", "missing-shard")]
)
def test_a_lost_file_fails(save, name, rule):
    (save / name).unlink()
    run = lens("analyze", save)
    assert run.code == 1 and [finding["file"] for finding in run.findings(rule)] == [str(save / name)]


def test_a_cut_file_has_one_finding(save):
    cut(save / "model.safetensors")
    assert rules(lens("analyze", save)) == {"truncated"}


def test_what_a_loader_ignores_may_come_and_go(save):
    (save / "README.md").write_text("notes")
    torch.save(load_file(save / "model.safetensors"), save / "pytorch_model.bin")
    assert is_proven(run := lens("analyze", save)) and quiet(run)
    assert lens("analyze", save / "pytorch_model.bin").checkpoint["coverage"]["seals_verified"] == []


def test_new_weights_are_not_vouched_for(save):
    save_file({"summary.weight": STATE[UP]}, save / "value_head.safetensors")
    assert lens("analyze", save).flagged("unexpected-tensor") == {"value_head.summary.weight"}


def test_a_file_that_is_saved_again_names_what_changed(tmp_path):
    folder = sealed(folder_with(tmp_path, STATE))
    save_file(STATE | {UP: moved(STATE, 1)[UP]}, folder / "model.safetensors", {"another": "header"})
    run = lens("analyze", folder)
    assert len(run.alarms) == 1 and run.flagged("checksum-mismatch") == {UP}


def test_parts_and_wholes_prove_each_other(tmp_path):
    whole = folder_with(tmp_path / "whole", STATE)
    part = folder_with(whole / "2_Dense", {"linear.weight": STATE[UP] * 2}) / "model.safetensors"
    sealed(whole / "model.safetensors")
    sealed(part.parent)
    assert is_proven(lens("analyze", whole)) and is_proven(lens("analyze", part))
    assert flip_lowest_bit(part, STATE[UP] * 2)
    assert lens("analyze", whole).flagged("checksum-mismatch") == {"2_Dense.linear.weight"}
    assert lens("analyze", part).flagged("checksum-mismatch") == {"linear.weight"}


def test_one_shard_is_proven_by_its_folders_seal(tmp_path):
    save_sharded(STATE, tmp_path / "m", save_file)
    shards = sorted(sealed(tmp_path / "m").glob("*.safetensors"))
    shards[0].unlink()
    assert is_proven(lens("analyze", shards[1]))
    assert rules(lens("analyze", tmp_path / "m")) == {"missing-shard"}


def test_any_shard_of_a_gguf_model_leads_to_its_seal(tmp_path):
    writer = gguf.GGUFWriter(tmp_path / "m.gguf", "test", split_max_tensors=1)
    for name in ("a", "b", "c"):
        writer.add_tensor(f"{name}.weight", noise(8, 32, seed=ord(name)).numpy())
    for write in (
        writer.write_header_to_file,
        writer.write_kv_data_to_file,
        writer.write_tensors_to_file,
        writer.close,
    ):
        write()
    shards = sorted(tmp_path.iterdir())
    sealed(shards[1])
    assert flip_lowest_bit(shards[2], noise(8, 32, seed=ord("c")))
    assert all(lens("analyze", shard).flagged("checksum-mismatch") == {"c.weight"} for shard in shards)


def test_the_folder_keeps_its_time(tmp_path):
    """The Trainer deletes the saves with the oldest."""
    os.utime(folder_with(tmp_path, STATE), (10**9, 10**9))
    assert sealed(tmp_path).stat().st_mtime == 10**9


def test_a_file_can_be_renamed_with_its_seal(tmp_path):
    save_file(STATE, tmp_path / "a.safetensors")
    sealed(tmp_path / "a.safetensors")
    for ending in ("", ".lens.manifest"):
        os.rename(tmp_path / f"a.safetensors{ending}", tmp_path / f"b.safetensors{ending}")
    assert is_proven(lens("analyze", tmp_path / "b.safetensors"))


def test_a_partial_seal_proves_its_part_and_can_grow(tmp_path):
    folder = sealed(folder_with(tmp_path, STATE), "--exclude", UP)
    assert quiet(run := lens("analyze", folder)) and not is_proven(run)
    assert is_proven(lens("analyze", sealed(folder)))
    assert lens("analyze", folder, "--seal").checkpoint["coverage"]["seal_written"] is None


def test_it_serves_as_a_manifest(tmp_path):
    seal = sealed(folder_with(tmp_path / "a", STATE)) / "lens.manifest"
    save_sharded(STATE | {UP: moved(STATE, 1)[UP]}, tmp_path / "b", save_file)
    assert lens("analyze", tmp_path / "b", "--manifest", seal).flagged("checksum-mismatch") == {UP}


def edited_seal(path, change):
    lines = [json.loads(line) for line in zstandard.open(path).read().splitlines()]
    change(lines)
    path.write_bytes(zstandard.compress("".join(json.dumps(line) + "\n" for line in lines).encode()))


@pytest.mark.parametrize(
    "damage",
    [
        cut,
        lambda path: path.write_bytes(b""),
        lambda path: path.write_text("version https://git-lfs.github.com/spec/v1\n"),
        lambda path: edited_seal(path, lambda lines: lines[0].update(version=2)),
        lambda path: edited_seal(path, lambda lines: lines[-1].update(file="../model.safetensors")),
        lambda path: edited_seal(path, lambda lines: lines[-1]["gaps"].update(ranges=[[5, 2**63]])),
        lambda path: edited_seal(path, lambda lines: lines[1].update(start=[7, 0, 1])),
    ],
)
def test_a_damaged_seal_is_no_pass(tmp_path, damage):
    seal = sealed(folder_with(tmp_path, STATE)) / "lens.manifest"
    damage(seal)
    data = seal.read_bytes()
    run = lens("analyze", tmp_path, "--seal")
    assert run.code == 2 and str(seal) in run.stderr and not run.alarms and seal.read_bytes() == data


def test_it_is_not_written_through_a_link(tmp_path):
    model = folder_with(tmp_path / "m", STATE) / "model.safetensors"
    model.with_name("model.safetensors.lens.manifest").symlink_to(tmp_path / "elsewhere")
    assert lens("analyze", model, "--seal").code == 2 and not (tmp_path / "elsewhere").exists()


@pytest.mark.parametrize("sealed_part", ["", "epoch=1 a.safetensors"])
def test_it_is_verified_on_a_web_server(tmp_path, box, sealed_part):
    name = sealed_part or "model.safetensors"
    (folder := tmp_path / "www").mkdir()
    save_file(STATE, folder / name)
    sealed(folder / sealed_part)
    url = box.serve(files_in(folder)).url + "/" + sealed_part.replace("=", "%3D").replace(" ", "%20")
    assert is_proven(box.analyze(url))
    assert flip_lowest_bit(folder / name, STATE[UP])
    assert box.analyze(url).flagged("checksum-mismatch") == {UP}
    assert "before it is uploaded" in box.analyze(url, "--seal").stderr


@pytest.mark.parametrize("reply", [Reply(200, body=b"<html>"), Reply(400), Reply(403)])
def test_a_server_that_takes_no_other_name_still_passes(tmp_path, box, reply):
    files = files_in(folder_with(tmp_path / "www", STATE))
    server = box.serve(lambda request: reply if "manifest" in request.path else files(request))
    assert quiet(box.analyze(f"{server.url}/model.safetensors"))


def test_the_verdict_line_says_how_strong_it_is(tmp_path):
    def first_line(*flags):
        return subprocess.check_output([LENS, "analyze", "-q", tmp_path, *flags], text=True)

    folder_with(tmp_path, STATE, {"note": 1})
    assert first_line("--seal").endswith("judged by values alone; sealed\n")
    assert first_line().endswith("proven by checksums\n")
    edit_json(tmp_path / "config.json", note=2)
    assert lens("analyze", tmp_path).code == 1
