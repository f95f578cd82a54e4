"""Shard indexes, model folders, Hub caches and pipelines. The layouts follow those of the Hugging Face libraries."""

import json
import os
import random
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file
from support import SEED, assert_reads, lens, noise, save_sharded, transformer

INDEX = "model.safetensors.index.json"
FIRST, SECOND, THIRD = (f"model-0000{number}-of-00003.safetensors" for number in (1, 2, 3))
STATE = transformer(layers=2, width=32)
OTHER = {"other.weight": noise(20, 20)}


@pytest.fixture
def weight_map(tmp_path):
    return save_sharded(STATE, tmp_path, save_file)


def write_index(folder, weight_map):
    (folder / INDEX).write_text(json.dumps({"weight_map": weight_map}))


def write(folder, name, state):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (save_file if name.endswith(".safetensors") else torch.save)(state, folder / name)


def rules(run):
    return [finding["rule"] for finding in run.alarms]


def unread(run):
    return {name for name, tensor in run.tensors.items() if not tensor["metrics"]}


def held_by(weight_map, shard):
    return {name for name in weight_map if weight_map[name] == shard}


@pytest.mark.parametrize(
    ("chosen", "others"),
    [
        ("model.safetensors", ["pytorch_model.bin", "consolidated.safetensors", "consolidated.00.pth"]),
        ("model.safetensors", ["model.fp16.safetensors", FIRST]),
        ("adapter_model.safetensors", ["adapter_model.bin"]),
        ("my net.v2.safetensors", ["my net.v2.pt"]),
        ("sd-v1.5.safetensors", ["sd-v1.5.ckpt", "sd-v1.5.onnx"]),
    ],
)
def test_one_file_is_chosen_and_the_others_are_named(tmp_path, chosen, others):
    write(tmp_path, chosen, STATE)
    for name in others:
        write(tmp_path, name, OTHER)
    (tmp_path / f"._{chosen}").write_bytes(b"\0\5\x16\7")
    run = lens("analyze", tmp_path)
    assert_reads(run, STATE)
    assert (run.code, run.checkpoint["format"]) == (0, "safetensors")
    assert all(name in run.stdout for name in others)


@pytest.mark.parametrize("names", [["epoch1.pt", "epoch2.pt"], ["a.safetensors", "a.ckpt", "b.ckpt"]])
def test_unrelated_checkpoints_are_refused_by_name(tmp_path, names):
    for name in names:
        write(tmp_path, name, OTHER)
    run = lens("analyze", tmp_path)
    assert run.code == 2 and names[0] in run.stderr and names[-1] in run.stderr


def test_diffusers_takes_an_index_before_a_single_file(tmp_path):
    name = "diffusion_pytorch_model.safetensors"
    save_sharded(STATE, tmp_path, save_file, "diffusion_pytorch_model-{}-of-00003.safetensors", f"{name}.index.json")
    write(tmp_path, name, OTHER)
    assert_reads(lens("analyze", tmp_path), STATE)


def test_index_of_a_format_that_was_not_downloaded(tmp_path):
    write(tmp_path, "model.safetensors", STATE)
    (tmp_path / "pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": {"w": "absent.bin"}}))
    run = lens("analyze", tmp_path)
    assert (run.code, set(run.tensors)) == (0, set(STATE))


def test_index_as_windows_saves_it(tmp_path):
    state = STATE | {"poids.é😀": noise(8, 8, seed=99)}
    weight_map = {name: f"./{shard}" for name, shard in save_sharded(state, tmp_path, save_file).items()}
    text = json.dumps({"weight_map": weight_map}, indent="\t", ensure_ascii=False).replace("\n", "\r\n")
    (tmp_path / INDEX).write_bytes(text.encode())
    assert_reads(lens("analyze", tmp_path), state)
    assert_reads(lens("analyze", (tmp_path / INDEX).rename(tmp_path / "renamed")), state)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (f'{{"weight_map": {{\n"w": "{FIRST}",\n}}}}', "line 3"),
        ('{"weight_map": {"w": 3}}', "no file name"),
        ('{"metadata": {}}', "no 'weight_map'"),
        *[
            (json.dumps({"weight_map": {"w": path}}), "not a shard inside")
            for path in ("/absent/x", "a/../../x", "..\\x", "C:\\x", "", INDEX)
        ],
    ],
)
def test_bad_index_names_its_fault(tmp_path, weight_map, text, words):
    (tmp_path / INDEX).write_text(text)
    for target in (tmp_path, tmp_path / INDEX):
        run = lens("analyze", target)
        assert run.code == 1 and words in run.findings("malformed")[0]["message"]


def test_index_that_names_itself(tmp_path):
    (tmp_path / "loop.bin").write_text(json.dumps({"weight_map": {"w": "loop.bin"}}))
    assert rules(lens("analyze", tmp_path / "loop.bin", timeout=20)) == ["malformed"]


@pytest.mark.parametrize(
    ("damage", "rule"),
    [
        (os.unlink, "missing-shard"),
        (lambda path: os.truncate(path, 20), "truncated"),
        (lambda path: shutil.copy(path.with_name(FIRST), path), "missing-tensor"),
    ],
)
def test_bad_shard_is_one_finding_and_its_tensors_are_lost(tmp_path, weight_map, damage, rule):
    damage(tmp_path / SECOND)
    run = lens("analyze", tmp_path)
    assert (rules(run), unread(run)) == ([rule], held_by(weight_map, SECOND))
    assert run.checkpoint["tensor_count"] == len(STATE)


def test_tensor_that_a_shard_lacks_or_the_index_omits(tmp_path, weight_map):
    write_index(tmp_path, weight_map | {"ghost": FIRST})
    run = lens("analyze", tmp_path)
    assert (rules(run), run.flagged("missing-tensor"), unread(run)) == (["missing-tensor"], {"ghost"}, {"ghost"})
    write_index(tmp_path, {name: shard for name, shard in weight_map.items() if name != "lm_head.weight"})
    run = lens("analyze", tmp_path)
    assert (run.code, run.flagged("unlisted-tensor"), unread(run)) == (0, {"lm_head.weight"}, set())


def test_whole_shard_that_the_index_omits(tmp_path, weight_map):
    write_index(tmp_path, {name: shard for name, shard in weight_map.items() if shard != THIRD})
    assert lens("analyze", tmp_path).flagged("unlisted-tensor") == held_by(weight_map, THIRD)


def test_numbered_shards_without_their_index(tmp_path, weight_map):
    (tmp_path / INDEX).unlink()
    run = lens("analyze", tmp_path)
    assert_reads(run, STATE)
    assert (run.code, rules(run)) == (1, ["unfinished-save"])
    assert_reads(lens("analyze", tmp_path / SECOND), load_file(tmp_path / SECOND))
    (tmp_path / THIRD).unlink()
    assert THIRD in lens("analyze", tmp_path).findings("missing-shard")[0]["message"]


def test_config_gives_facts(tmp_path, weight_map):
    config = {"model_type": "llama", "num_hidden_layers": 2, "token": "swordfish", "vision": {"depth": 3}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    for target in (tmp_path, tmp_path / INDEX):
        report = lens("analyze", target).stdout
        assert "config.num_hidden_layers" in report and '"llama"' in report
        assert "swordfish" not in report and "config.depth" not in report


def test_hub_cache_follows_main(tmp_path):
    write(tmp_path, "snapshots/aaaa/model.safetensors", OTHER)
    write(tmp_path, "blobs/1.safetensors", STATE)
    (tmp_path / "snapshots/bbbb").mkdir()
    (tmp_path / "snapshots/bbbb/model.safetensors").symlink_to("../../blobs/1.safetensors")
    run = lens("analyze", tmp_path)
    assert run.code == 2 and "aaaa, bbbb" in run.stderr
    (tmp_path / "refs").mkdir()
    (tmp_path / "refs/main").write_text("bbbb")
    assert_reads(lens("analyze", tmp_path), STATE)
    (tmp_path / "blobs/1.safetensors").unlink()
    assert rules(lens("analyze", tmp_path)) == ["missing-shard"]


def test_pipeline(tmp_path):
    components = {
        "_class_name": "Pipeline",
        "text_encoder": ["transformers", "CLIPTextModel"],
        "vae": ["diffusers", "AutoencoderKL"],
        "tokenizer": ["transformers", "CLIPTokenizer"],
        "scheduler": ["diffusers", "DDIMScheduler"],
        "safety_checker": [None, None],
    }
    (tmp_path / "model_index.json").write_text(json.dumps(components))
    save_sharded(STATE, tmp_path / "text_encoder", save_file, index="model.safetensors.index.fp16.json")
    (tmp_path / "text_encoder" / INDEX).write_text(json.dumps({"weight_map": {"w": "not-downloaded.safetensors"}}))
    write(tmp_path, "vae/diffusion_pytorch_model.safetensors", OTHER)
    write(tmp_path, "vae/diffusion_pytorch_model.fp16.safetensors", STATE)
    write(tmp_path, "all-in-one.safetensors", STATE)
    run = lens("analyze", tmp_path)
    expected = {f"text_encoder.{name}": tensor for name, tensor in STATE.items()}
    assert_reads(run, expected | {"vae.other.weight": OTHER["other.weight"]})
    assert run.code == 0 and "all-in-one" in run.stdout and "diffusion_pytorch_model.fp16" in run.stdout
    shutil.rmtree(tmp_path / "vae")
    run = lens("analyze", tmp_path)
    assert rules(run) == ["missing-shard"] and "'vae'" in run.alarms[0]["message"]


def test_cut_or_changed_index_never_passes_with_tensors_unread(tmp_path, weight_map):
    rng, whole = random.Random(SEED), (tmp_path / INDEX).read_bytes()
    for at in rng.sample(range(1, len(whole)), 30):
        (tmp_path / INDEX).write_bytes(whole[:at])
        assert lens("analyze", tmp_path, timeout=20).findings("truncated"), at
        (tmp_path / INDEX).write_bytes(whole[:at] + bytes([rng.randrange(256)]) + whole[at + 1 :])
        run = lens("analyze", tmp_path, timeout=20)
        assert run.code == 1 or (run.code == 0 and set(run.tensors) - unread(run) == set(STATE)), at
