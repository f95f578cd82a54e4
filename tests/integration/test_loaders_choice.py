"""Of several copies in a folder, lens checks the one that the real loader takes."""

import json
import random
import shutil

import diffusers
import peft
import pytest
import torch
import transformers as hf
from builders import edit_json, folder_with, llama, mentions, quiet
from safetensors.torch import load_file, save_file
from support import SEED, lens, save_sharded
from test_inventory import INDEX, STATE, write


def save_as(model, folder, form):
    """`form` is the file by which a loader finds the copy."""
    state = model.state_dict()
    if not form.endswith(".json"):
        return write(folder / form, state)
    stem, extension = form.split(".")[:2]
    variant = ".fp16" if "fp16" in form else ""
    save = save_file if extension == "safetensors" else torch.save
    return save_sharded(state, folder, save, f"{stem}{variant}-{{}}-of-00003.{extension}", form)


def maxima(run):
    return {name: tensor["metrics"]["max"] for name, tensor in run.tensors.items()}


FORMS = ["model.safetensors", INDEX, "pytorch_model.bin", "pytorch_model.bin.index.json"]
VARIANTS = ["model.fp16.safetensors", "model.safetensors.index.fp16.json", "tuned.safetensors"]


@pytest.mark.parametrize("turn", range(14))
def test_the_copy_that_is_checked_is_the_one_that_transformers_loads(tmp_path, turn):
    chance = random.Random(f"{SEED} {turn}")
    forms = list({FORMS[turn % 4], *chance.sample(FORMS[turn % 4 :] + VARIANTS[:2], 2)})
    llama().config.save_pretrained(tmp_path)
    if turn >= 12:
        forms.append(declared := [VARIANTS[2], VARIANTS[0]][turn % 2])
        edit_json(tmp_path / "config.json", transformers_weights=declared)
    for seed, form in enumerate(sorted(set(forms))):
        save_as(llama(seed), tmp_path, form)
    loaded = hf.LlamaForCausalLM.from_pretrained(tmp_path).state_dict()
    run = lens("analyze", tmp_path)
    assert maxima(run) == {name: tensor.max().item() for name, tensor in loaded.items()}
    assert run.code == 0 and len(run.findings("competing-weights")) == len(set(forms)) - 1


def autoencoder(seed=0):
    torch.manual_seed(seed)
    return diffusers.AutoencoderKL(block_out_channels=(8,), norm_num_groups=2)


SHARDED, PICKLED, HALF = {"max_shard_size": "20KB"}, {"safe_serialization": False}, {"variant": "fp16"}


@pytest.mark.parametrize("other", [SHARDED, {}, PICKLED, PICKLED | SHARDED, HALF, HALF | SHARDED], ids=str)
@pytest.mark.parametrize("form", [SHARDED, {}, PICKLED], ids=str)
def test_the_copy_that_is_checked_is_the_one_that_diffusers_loads(tmp_path, form, other):
    folder = tmp_path / "vae"
    # Apart first, since a save deletes the shards that it finds.
    for seed, options in enumerate([form, other]):
        autoencoder(seed).save_pretrained(tmp_path / str(seed), **options)
        shutil.copytree(tmp_path / str(seed), folder, dirs_exist_ok=True)
    loaded = diffusers.AutoencoderKL.from_pretrained(folder).state_dict()
    assert maxima(lens("analyze", folder)) == {name: tensor.max().item() for name, tensor in loaded.items()}


@pytest.mark.parametrize("metadata", [{}, {"metadata": None}])
@pytest.mark.parametrize("make", [llama, autoencoder])
def test_an_index_needs_metadata_only_for_the_loaders_that_ask_for_it(tmp_path, make, metadata):
    (model := make()).save_pretrained(tmp_path, max_shard_size="20KB")
    assert quiet(lens("analyze", tmp_path))
    [index] = tmp_path.glob("*.index.json")
    index.write_text(json.dumps({"weight_map": json.loads(index.read_text())["weight_map"]} | metadata))
    with pytest.raises((KeyError, TypeError)):
        type(model).from_pretrained(tmp_path)
    run = lens("analyze", tmp_path)
    [finding] = run.alarms
    assert run.code == 1 and finding["file"] == str(index) and "'metadata'" in finding["message"]
    (tmp_path / "config.json").write_text('{"dim": 64}')
    assert quiet(lens("analyze", tmp_path))


def test_copies_of_one_model_do_not_compete_but_a_fine_tuned_one_does(tmp_path):
    model = llama()
    for form in FORMS:
        save_as(model, tmp_path, form)
    save_as(llama().half(), tmp_path, VARIANTS[0])
    save_as(llama().bfloat16(), tmp_path, VARIANTS[1])
    assert quiet(lens("analyze", tmp_path))
    torch.save({name: tensor + 1e-5 for name, tensor in model.state_dict().items()}, tmp_path / "pytorch_model.bin")
    [finding] = lens("analyze", tmp_path).alarms
    assert "takes model.safetensors" in finding["message"] and finding["file"].endswith("pytorch_model.bin")


def test_an_index_without_shards_fails_only_where_the_loader_takes_it(tmp_path):
    llama().save_pretrained(tmp_path, max_shard_size="400KB")
    for shard in tmp_path.glob("model-*"):
        shard.unlink()
    save_as(llama(), tmp_path, "pytorch_model.bin")
    with pytest.raises(OSError):
        hf.LlamaForCausalLM.from_pretrained(tmp_path)
    assert lens("analyze", tmp_path).findings("missing-shard")
    save_as(llama(), tmp_path, "model.safetensors")
    run = lens("analyze", tmp_path)
    assert run.code == 0 and "stale index" in run.findings("competing-weights")[0]["message"]


def test_weights_that_the_config_names_and_that_are_absent(tmp_path):
    run = lens("analyze", folder_with(tmp_path, STATE, {"transformers_weights": "tuned.safetensors"}))
    assert run.code == 1 and mentions(run, "tuned.safetensors")


def test_an_adapter_beside_its_base_is_loaded_and_checked(tmp_path):
    llama().save_pretrained(tmp_path)
    config = peft.LoraConfig(r=4, target_modules=["q_proj", "v_proj"], init_lora_weights=False)
    peft.get_peft_model(llama(), config).save_pretrained(tmp_path)
    assert quiet(lens("analyze", tmp_path))
    adapter = tmp_path / "adapter_model.safetensors"
    save_file({name: tensor * float("nan") for name, tensor in load_file(adapter).items()}, adapter)
    assert any(tensor.isnan().any() for tensor in hf.LlamaForCausalLM.from_pretrained(tmp_path).parameters())
    assert lens("analyze", tmp_path).findings("non-finite")
    adapter.unlink()
    with pytest.raises(Exception, match="adapter"):
        hf.LlamaForCausalLM.from_pretrained(tmp_path)
    assert lens("analyze", tmp_path).findings("missing-shard")
