"""A folder is checked whole: each file is a part, an alternative or unrelated. The loaders say which is which."""

import hashlib
import json
import os
import pickle
import random
import shutil
import subprocess
import zipfile
from pathlib import Path
from types import SimpleNamespace

import accelerate
import h5py
import numpy as np
import peft
import pytest
import tokenizers
import torch
import torch.distributed.checkpoint as dcp
import transformers as hf
from builders import TOKENS, cut, edit_json, folder_with, in_shards, llama, mentions, quiet, train, write_gguf
from safetensors.torch import load_file, save_file
from servers import Reply, files_in
from support import LENS, SEED, lens, noise, overwrite, safetensors_layout, save_sharded, transformer

STATE = transformer(layers=2, width=32)
HEAD = {"linear.weight": noise(40, 32, seed=77)}
POISONED = {"linear.weight": HEAD["linear.weight"] * float("nan")}
INDEX = "model.safetensors.index.json"
TEMPLATE = "{% for m in messages %}{% if m['role'] == 'user' %}{{ '%}' + m['content'] }}{% endif %}{% endfor %}"


def write(path, state):
    path.parent.mkdir(parents=True, exist_ok=True)
    (save_file if path.suffix == ".safetensors" else torch.save)(state, path)
    return path


def kinds(run):
    return {entry["file"]: entry["kind"] for entry in run.checkpoint["coverage"]["files"]}


def tokenizer():
    core = tokenizers.Tokenizer(tokenizers.models.WordLevel({f"w{i}": i for i in range(50)}, unk_token="w0"))
    return hf.PreTrainedTokenizerFast(tokenizer_object=core, chat_template=TEMPLATE)


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    """Folders from the real writers."""
    root = tmp_path_factory.mktemp("written")
    sharded = train(in_shards(llama()), root / "trainer", steps=10) / "checkpoint-10"
    tokenizer().save_pretrained(sharded)
    adapter = peft.get_peft_model(llama(), peft.LoraConfig(r=4, target_modules=["q_proj", "v_proj"]))
    lora = train(adapter, root / "peft", steps=10) / "checkpoint-10"

    accelerator = accelerate.Accelerator(cpu=True)
    models = [llama(), llama(seed=1)]
    optimizers = [torch.optim.AdamW(model.parameters()) for model in models]
    accelerator.prepare(*models, *optimizers, torch.optim.lr_scheduler.StepLR(optimizers[0], 5))
    for model, optimizer in zip(models, optimizers, strict=True):
        model(**next(iter(torch.utils.data.DataLoader(TOKENS, 4)))).loss.backward()
        optimizer.step()
    accelerator.save_state(root / "accelerate")

    llama().save_pretrained(published := root / "published")
    tokenizer().save_pretrained(published)
    torch.save(llama().state_dict(), published / "pytorch_model.bin")
    write(published / "value_head.safetensors", HEAD)
    write(published / "onnx" / "model.safetensors", HEAD)
    (published / "README.md").write_text("# A model\n")
    (published / "eval_results.json").write_text('{"loss": 1}\n{"loss": 2}\n')
    return {"trainer": sharded, "peft": lora, "accelerate": root / "accelerate", "published": published}


NOT_PARTS = {"README.md": "unrelated", "eval_results.json": "unrelated"}
NOT_PARTS |= {"pytorch_model.bin": "alternative", "onnx": "alternative"}


def poison(path, chance):
    """What a bad write leaves, in each kind of file."""
    data = path.read_bytes()
    if path.suffix == ".safetensors":
        entry = chance.choice(list(safetensors_layout(path).values()))
        overwrite(path, chance.randrange(entry["begin"], entry["end"], 4), np.float32("nan").tobytes())
    elif data.startswith(b"PK"):
        member = chance.choice([m for m in zipfile.ZipFile(path).infolist() if "/data" in m.filename and m.file_size])
        content = zipfile.ZipFile(path).read(member)
        at = data.index(content, member.header_offset) + chance.randrange(len(content))
        overwrite(path, at, bytes([data[at] ^ 1 << chance.randrange(8)]))
    else:
        overwrite(path, chance.randrange(len(data)), bytes(16))


@pytest.mark.parametrize("writer", ["trainer", "peft", "accelerate", "published"])
def test_damage_to_a_file_passes_only_if_it_is_no_part(written, tmp_path, writer):
    folder, chance = shutil.copytree(written[writer], tmp_path / "copy"), random.Random(f"{SEED} {writer}")
    healthy = lens("analyze", folder)
    assert quiet(healthy)
    assert kinds(healthy) == {name: NOT_PARTS.get(name, "part") for name in os.listdir(folder)}
    for path in sorted(path for path in folder.rglob("*") if path.is_file()):
        whole, is_part = path.read_bytes(), path.relative_to(folder).parts[0] not in NOT_PARTS
        for turn in range(4):
            if turn % 2:
                poison(path, chance)
            else:
                os.truncate(path, chance.randrange(len(whole.rstrip())) if turn else len(whole) // 2)
            run = lens("analyze", folder)
            assert run.code == int(is_part), (path.name, turn, run.stderr)
            if path.name == "pytorch_model.bin":  # once changed, it may no longer be a copy of the model
                assert run.alarms == run.findings("competing-weights")
            else:
                assert mentions(run, path.name) == is_part, (path.name, turn)
            path.write_bytes(whole)


def test_a_trainer_save_is_read_whole_under_a_users_config(written, tmp_path):
    (tmp_path / "rules.yaml").write_text(f"version: 1\ninputs: ['{written['trainer']}']\n")
    run = lens("analyze", "--config", tmp_path / "rules.yaml")
    assert (run.code, run.report["findings"]) == (0, [])
    assert kinds(run) == dict.fromkeys(os.listdir(written["trainer"]), "part")
    assert {name.split(".")[0] for name in run.tensors} == {"model", "lm_head", "optimizer", "rng_state"}
    assert run.checkpoint["parameter_count"] == llama().num_parameters()
    tree = subprocess.run([LENS, "tree", written["trainer"]], capture_output=True, text=True).stdout
    assert f"{llama().num_parameters():,} parameters" in tree
    history = json.loads((written["trainer"] / "trainer_state.json").read_text())["log_history"]
    assert run.checkpoint["metadata"]["loss"] == history[-1]["loss"]


PARTS = {
    "model_1.safetensors": "model_1.",
    "value_head.safetensors": "value_head.",
    "projector.bin": "projector.",
    "head.weights": "head.weights.",
    "extra/decoder": "extra.decoder.",
    "2_Dense/model.safetensors": "2_Dense.",
    "a/b/model.safetensors": "a.b.",
    "optimizer.pt": "optimizer.",
}


@pytest.mark.parametrize("file", PARTS)
def test_a_part_is_analyzed_compared_and_proven(tmp_path, file):
    good, other, bad = (tmp_path / name for name in ("good", "other", "bad"))
    for folder, part in ((good, HEAD), (other, {"linear.weight": noise(40, 32, seed=78)}), (bad, POISONED)):
        save_sharded(STATE, folder, save_file)
        write(folder / file, part)
    name = PARTS[file] + "linear.weight"
    assert quiet(lens("analyze", good, "--save-manifest", tmp_path / "manifest"))
    assert lens("analyze", bad).flagged("non-finite") == {name}
    assert lens("analyze", other, "--manifest", tmp_path / "manifest").flagged("checksum-mismatch") == {name}
    assert lens("diff", good, other).code == 1
    cut(bad / file)
    assert lens("analyze", bad).code == lens("diff", good, bad).code == 1


def test_a_manifest_of_the_first_release_knows_only_the_model(tmp_path):
    released = Path(__file__).parents[1] / "released" / "0.1.0"
    shutil.copy(released / "model.safetensors", tmp_path)
    torch.save({"cpu": torch.get_rng_state()}, tmp_path / "rng_state.pth")
    assert quiet(lens("analyze", tmp_path, "--manifest", released / "model.manifest"))
    write(tmp_path / "value_head.safetensors", HEAD)
    run = lens("analyze", tmp_path, "--manifest", released / "model.manifest")
    assert run.code == 2 and "value_head.safetensors" in run.stderr

    state = load_file(released / "model.safetensors")
    for extra, code in [({"table": [1 / i for i in range(1, 2000)]}, 0), (HEAD, 1)]:
        torch.save(state | extra, tmp_path / "m.pt")
        run = lens("analyze", tmp_path / "m.pt", "--manifest", released / "model.manifest")
        assert (run.code, set(run.tensors)) == (code, set(state | extra))


def test_an_alternative_is_not_hashed(tmp_path):
    (snapshot := tmp_path / "snapshots" / "aaaa").mkdir(parents=True)
    (tmp_path / "blobs").mkdir()
    for name in ("model.safetensors", "pytorch_model.bin"):
        blob = hashlib.sha256(write(tmp_path / name, STATE).read_bytes()).hexdigest()
        (snapshot / name).symlink_to((tmp_path / name).rename(tmp_path / "blobs" / blob))
    run = lens("analyze", tmp_path, "--verify-sha256")
    assert run.checkpoint["coverage"]["sha256_verified"] == [str(snapshot / "model.safetensors")]


def test_the_verdict_line_gives_its_evidence(tmp_path):
    def verdict(target):
        return subprocess.run([LENS, "analyze", target], capture_output=True, text=True).stdout.splitlines()[0]

    assert verdict(write(tmp_path / "pytorch_model.bin", STATE)).endswith("tensors, proven by checksums")
    assert verdict(folder_with(tmp_path, STATE)).endswith("judged by values alone; 1 alternative not checked")
    write(tmp_path / "ema.pt", transformer(layers=2, width=32, seed=1))
    assert "50% proven by checksums" in verdict(tmp_path)


def test_an_image_encoder_beside_a_gguf_is_a_part(tmp_path):
    write_gguf(tmp_path / "model-Q8_0.gguf", layers=1)
    write_gguf(tmp_path / "mmproj-f16.gguf", layers=1)
    assert "mmproj-f16.token_embd.weight" in lens("analyze", tmp_path).tensors
    cut(tmp_path / "mmproj-f16.gguf")
    assert mentions(lens("analyze", tmp_path), "mmproj-f16.gguf")


def test_a_shard_that_the_index_omits_is_read(tmp_path):
    weight_map = save_sharded(STATE | {"lm_head.weight": STATE["lm_head.weight"] / 0}, tmp_path, save_file)
    edit_json(tmp_path / INDEX, weight_map={name: shard for name, shard in weight_map.items() if "3-of" not in shard})
    assert lens("analyze", tmp_path).flagged("non-finite") == {"lm_head.weight"}


def test_training_arguments_that_run_a_program(written, tmp_path):
    class Shell:
        def __reduce__(self):
            return os.system, ("true",)

    folder = shutil.copytree(written["trainer"], tmp_path / "copy")
    torch.save(SimpleNamespace(hook=Shell()), folder / "training_args.bin")
    run = lens("analyze", folder)
    assert run.code == 1 and run.findings("unsafe-pickle")[0]["file"].endswith("training_args.bin")


@pytest.mark.parametrize("file", ["2_Dense/model.ot", "head/model.tflite", "voices.bin"])
def test_a_part_without_a_reader_is_neither_passed_nor_failed(tmp_path, file):
    (folder_with(tmp_path, STATE) / file).parent.mkdir(exist_ok=True)
    (tmp_path / file).write_bytes(bytes(range(3, 200)))
    run = lens("analyze", tmp_path)
    assert (run.code, run.alarms, run.checkpoint["coverage"]["tensors_read"]) == (2, [], len(STATE))
    assert file in run.stderr


def test_an_odd_name_is_a_part_only_if_a_format_knows_the_file(tmp_path):
    folder_with(tmp_path, STATE)
    for name in ("model.safetensors.corrupt", "model.safetensors_old", "model.bak", "head.pt~", "model.pt.part"):
        torch.save(POISONED, tmp_path / name)
    for name, content in {"latest": b"step9", "DONE": b"", "a.dat": random.Random(0).randbytes(999)}.items():
        (tmp_path / name).write_bytes(content)
    with zipfile.ZipFile(tmp_path / "code.zip", "w") as archive:
        archive.writestr("train.py", "pass")
    with h5py.File(tmp_path / "forecast.nc", "w") as data:
        data["sea_temperature"] = np.full((8, 8), np.nan)
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "link").symlink_to("nowhere")
    run = lens("analyze", tmp_path)
    assert quiet(run) and set(run.tensors) == set(STATE)
    (tmp_path / "head.pickle").write_bytes(pickle.dumps({"weight": POISONED["linear.weight"].numpy()}))
    assert lens("analyze", tmp_path).flagged("non-finite") == {"head.pickle.weight"}


def test_an_odd_name_does_not_stand_in_for_the_model(tmp_path):
    write(folder_with(tmp_path, STATE) / "head.weights", HEAD)
    (tmp_path / "model.safetensors").unlink()
    assert lens("analyze", tmp_path).code == 2


def test_what_a_published_folder_carries_along_is_not_read(tmp_path):
    others = ["tf_model.h5", "flax_model.msgpack", "rust_model.ot", "64-8bits.tflite", "model-Q4_K_M.gguf"]
    others += ["decoder_model.onnx", "model.fp16.safetensors", "consolidated.00.pth"]
    folders = ["onnx/model.onnx", "openvino/openvino_model.bin", "original/a.pth", "checkpoint-500/model.safetensors"]
    unrelated = [
        "wandb/run/config.json",
        "logs/x.pkl",
        ".git/lfs/a.bin",
        "notes/config.json",
        "log.json",
        "ds_config.json",
    ]
    for name in others + folders + unrelated:
        (folder_with(tmp_path, STATE) / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(b"\1\2")
    (tmp_path / "notes" / "loop").symlink_to(tmp_path)
    run = lens("analyze", tmp_path)
    assert quiet(run) and set(run.tensors) == set(STATE)
    alternatives = {file for file, kind in kinds(run).items() if kind == "alternative"}
    assert alternatives == {name.split("/")[0] for name in others + folders}


def test_dcp_folders_are_parts_and_have_parts(tmp_path):
    dcp.save({"model": STATE}, checkpoint_id=tmp_path / "pytorch_model_fsdp_0")
    dcp.save({"optimizer": {"state": {"w": {"exp_avg": noise(8, 8)}}}}, checkpoint_id=tmp_path / "optimizer_0")
    run = lens("analyze", tmp_path)
    assert quiet(run) and (run.checkpoint["format"], len(run.tensors)) == ("dcp", len(STATE) + 1)
    write(tmp_path / "pytorch_model_fsdp_0" / "ema.pt", POISONED)
    for target in (tmp_path, tmp_path / "pytorch_model_fsdp_0"):
        assert mentions(lens("analyze", target), "ema.linear.weight")
    shutil.rmtree(tmp_path / "pytorch_model_fsdp_0")
    assert lens("analyze", tmp_path).findings("no-tensors")


@pytest.mark.parametrize("stage", ["zero2", "zero3"])
def test_deepspeeds_rank_files_in_a_trainer_save(tmp_path, stage):
    shutil.copytree(Path(__file__).parents[1] / "fixtures/trainers/deepspeed" / stage, tmp_path / "save")
    (tmp_path / "save/trainer_state.json").write_text('{"global_step": 6}')
    run = lens("analyze", tmp_path / "save")
    weights = {name for name, tensor in run.tensors.items() if tensor["bucket"] != "optimizer"}
    assert run.code == 0 and weights and all(name.startswith(("0.", "1.", "3.")) for name in weights)
    run = lens("analyze", folder_with(tmp_path / "save", STATE))
    assert {f"optimizer.master.{name}" for name in weights} < set(run.tensors) and mentions(run, "another model's")
    cut(next(tmp_path.rglob("*optim_states.pt")))
    assert mentions(lens("analyze", tmp_path / "save"), "optim_states.pt")


def test_separate_checkpoints_are_not_taken_for_one(tmp_path):
    for name in ("store/a", "store/b", "run/checkpoint-1"):
        folder_with(tmp_path / name, STATE)
    assert "several checkpoints" in lens("analyze", tmp_path / "store").stderr
    assert "lens drift" in lens("analyze", tmp_path / "run").stderr


@pytest.mark.parametrize("remains", [None, {}])
def test_a_save_without_a_model_fails(written, tmp_path, remains):
    folder = shutil.copytree(written["peft"], tmp_path / "copy")
    (folder / "adapter_model.safetensors").unlink()
    if remains is not None:
        save_file(remains, folder / "adapter_model.safetensors")
    run = lens("analyze", folder)
    assert run.code == 1 and [finding["rule"] for finding in run.alarms] == ["no-tensors"]


@pytest.mark.parametrize("file", ["value_head.safetensors", "model_1.safetensors", "stats.npz"])
def test_what_goes_with_a_model_does_not_stand_in_for_it(written, tmp_path, file):
    np.savez(tmp_path / file, **HEAD) if file.endswith("npz") else write(tmp_path / file, HEAD)
    assert quiet(lens("analyze", tmp_path))
    shutil.copy(written["peft"] / "optimizer.pt", tmp_path)
    assert lens("analyze", tmp_path).findings("no-tensors")
    write(tmp_path / "mm_projector.bin", STATE)
    assert not lens("analyze", tmp_path).findings("no-tensors")


def test_a_further_part_without_tensors(tmp_path):
    write(folder_with(tmp_path, STATE) / "args.pt", {"lr": 0.1})
    assert quiet(lens("analyze", tmp_path))
    write(tmp_path / "value_head.safetensors", {})
    assert mentions(lens("analyze", tmp_path), "value_head.safetensors")


def test_a_declared_module_that_is_absent(tmp_path):
    modules = [{"path": "", "type": "m.Transformer"}, {"path": "2_Normalize", "type": "m.Normalize"}]
    (folder_with(tmp_path, STATE) / "modules.json").write_text(json.dumps(modules))
    assert quiet(lens("analyze", tmp_path))
    (tmp_path / "modules.json").write_text(json.dumps([*modules, {"path": "3_Dense", "type": "m.Dense"}]))
    assert mentions(lens("analyze", tmp_path), "3_Dense")
    assert quiet(lens("analyze", folder_with(tmp_path / "3_Dense", HEAD).parent))
    (tmp_path / "model.safetensors").unlink()
    assert lens("analyze", tmp_path).findings("missing-shard")


# Files without tensors

EDITS = {
    "crlf": (lambda text: text.replace("\n", "\r\n").encode(), None),
    "constants": (lambda text: text.replace("{", '{"a": [Infinity, -Infinity, NaN], ', 1).encode(), None),
    "surrogate": (lambda text: text.replace("{", r'{"a": "\ud800", ', 1).encode(), None),
    "repeated key": (lambda text: text.replace("{", '{"weight_map": 3, "vocab_size": 1, ', 1).encode(), None),
    "cut": (lambda text: text[:-9].encode(), "unfinished"),
    "empty": (lambda text: b"", "empty"),
    "byte order mark": (lambda text: text.encode("utf-8-sig"), "byte order mark"),
    "utf-16": (lambda text: text.encode("utf-16"), "UTF-16"),
    "trailing comma": (lambda text: (text.rstrip()[:-1] + ",}").encode(), "trailing comma"),
    "comment": (lambda text: text.replace("{", "{ // mine\n", 1).encode(), "line 1"),
    "pointer": (lambda text: b"version https://git-lfs.github.com/spec/v1\nsize 9\n", "LFS"),
}


@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.parametrize("file", ["config.json", INDEX])
def test_json_fails_where_the_loader_refuses_it(written, tmp_path, file, edit):
    folder, (change, cause) = shutil.copytree(written["trainer"], tmp_path / "copy"), EDITS[edit]
    (folder / file).write_bytes(change((folder / file).read_text()))
    run = lens("analyze", folder)
    if cause is None:
        hf.LlamaForCausalLM.from_pretrained(folder)
        assert quiet(run) and run.checkpoint["metadata"]["config.vocab_size"] == 512
    else:
        with pytest.raises((OSError, ValueError)):
            hf.LlamaForCausalLM.from_pretrained(folder)
        [finding] = run.alarms
        assert run.code == 1 and finding["file"].endswith(file) and cause in finding["message"]


def test_a_cut_sentencepiece_model(tmp_path):
    def field(number, content):
        return bytes([number * 8 + 2, len(content)]) + content

    pieces = b"".join(field(1, field(1, f"piece{i}".encode()) + b"\x15\0\0\0\0") for i in range(20))
    model = folder_with(tmp_path, STATE) / "tokenizer.model"
    whole = pieces + field(2, b"\x18\x02")
    for content, code in [(whole, 0), (b"IQ== 0\nIg== 1\n", 0), (pieces, 1), (whole[:-1], 1), (whole[:50], 1)]:
        model.write_bytes(content)
        assert lens("analyze", tmp_path).code == code


def test_statistics_beside_a_model_are_checked_but_are_not_its_parameters(tmp_path):
    (folder_with(tmp_path, STATE) / "stats.pkl").write_bytes(pickle.dumps({"mean": np.arange(64.0)}))
    run = lens("analyze", tmp_path)
    assert quiet(run) and "stats.mean" in run.tensors
    assert run.checkpoint["parameter_count"] == sum(tensor.numel() for tensor in STATE.values())


# Without a listing


@pytest.mark.parametrize("writer", ["trainer", "peft", "accelerate", "published"])
def test_a_server_that_cannot_list_yields_the_same_parts(box, written, writer):
    server = box.serve(files_in(written[writer]))
    local, remote = lens("analyze", written[writer]), box.analyze(f"{server.url}/")
    assert quiet(remote) and remote.tensors == local.tensors
    assert set(kinds(remote)) == {file for file, kind in kinds(local).items() if kind == "part"}


def test_a_part_that_the_server_withholds_is_no_pass(box, written):
    answer = files_in(written["trainer"])
    server = box.serve(lambda request: Reply(403) if "optimizer.pt" in request.path else answer(request))
    assert box.analyze(f"{server.url}/").code == 4
