"""A save against what its trainer writes, and its parts against each other. Each rule has a healthy look-alike."""

import os
import shutil
from pathlib import Path
from unittest import mock

import accelerate
import lightning
import peft
import pytest
import torch
import torch.distributed as dist
import transformers as hf
from accelerate.utils.fsdp_utils import save_fsdp_model, save_fsdp_optimizer
from builders import SIZES, TOKENS, edit_json, edit_torch, llama, mentions, quiet, train
from lightning.pytorch.strategies import ModelParallelStrategy
from support import lens
from torch.distributed.fsdp import fully_shard

RANKS = Path(__file__).parents[1] / "fixtures/ranks"


def rules(target, *options):
    return [finding["rule"] for finding in lens("analyze", target, *options).alarms]


def resumes(save):
    return lens("resume", save.parent).report["resume"]["checkpoint"] == str(save)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return train(llama(num_hidden_layers=2), tmp_path_factory.mktemp("run"), steps=40)


@pytest.fixture
def save(trained, tmp_path):
    return shutil.copytree(trained / "checkpoint-40", tmp_path / "checkpoint-40")


def set_steps(save, optimizer=None, scheduler=None):
    def change(saved):
        for state in saved["state"].values():
            state["step"].fill_(optimizer)

    if optimizer is not None:
        edit_torch(save / "optimizer.pt", change)
    if scheduler is not None:
        edit_torch(save / "scheduler.pt", lambda saved: saved.update(last_epoch=scheduler))


WRITTEN = (
    "config.json generation_config.json model.safetensors training_args.bin optimizer.pt scheduler.pt rng_state.pth"
)


@pytest.mark.parametrize("count", range(8))
def test_a_save_that_was_cut_off_between_two_files(save, count):
    for file in save.iterdir():
        if file.name not in WRITTEN.split()[:count]:
            file.unlink()
    report = lens("resume", save.parent)
    assert report.code == 1 and len(report.report["resume"]["rejected"]) == 1
    if count >= 3:
        assert rules(save) == rules(save, "--headers-only") == ["unfinished-save"] * (count > 4)


def test_one_file_of_a_save_is_not_held_to_the_rest(save):
    (save / "trainer_state.json").unlink()
    assert not [rule for name in WRITTEN.split()[2:] for rule in rules(save / name)]


def test_a_folder_of_a_script_needs_no_marker(save):
    for name in ("trainer_state.json", "training_args.bin"):
        (save / name).unlink()
    assert not rules(save) and resumes(save)


@pytest.mark.parametrize(
    ("optimizer", "scheduler", "scale", "expected"),
    [
        (41, 41, None, "state-mismatch"),
        (40, 30, None, "state-mismatch"),
        (40, 50, None, "state-mismatch"),
        (39, 40, None, "state-mismatch"),
        (37, 37, None, "state-restarted"),
        (37, 37, 2.0**13, None),
        (37, 40, 2.0**13, None),
        (25, 25, 2.0**1, None),
        (10, 10, 2.0**16, "state-restarted"),
        (10, 40, 2.0**16, "state-mismatch"),
    ],
)
def test_steps_with_and_without_a_gradient_scaler(save, optimizer, scheduler, scale, expected):
    set_steps(save, optimizer, scheduler)
    if scale:
        torch.save(torch.amp.GradScaler("cpu", init_scale=scale).state_dict(), save / "scaler.pt")
    assert rules(save) == [expected] * bool(expected) and resumes(save) == (expected != "state-mismatch")


def test_a_restart_is_dated(save):
    set_steps(save, 12, 12)
    assert mentions(lens("analyze", save), "began anew at about step 28")
    assert lens("resume", save.parent, "--fail-on", "warning").code == 1


def test_a_seldom_used_parameter_and_a_renamed_folder_are_healthy(save):
    edit_torch(save / "optimizer.pt", lambda saved: saved["state"][0]["step"].fill_(3))
    assert not rules(save.rename(save.with_name("checkpoint-7")))


def test_the_record_of_an_older_save(save):
    edit_json(save / "trainer_state.json", global_step=30)
    assert rules(save) == ["state-mismatch"]


@pytest.mark.parametrize("rate", [float("inf"), float("nan")])
def test_a_schedulers_rate_that_is_not_finite(save, rate):
    edit_torch(save / "scheduler.pt", lambda saved: saved.update(_last_lr=[0.0, rate], best=float("inf")))
    assert rules(save) == rules(save, "--headers-only") == ["state-mismatch"]
    edit_torch(save / "scheduler.pt", lambda saved: saved.update(_last_lr=[0.0, 0.0]))
    assert not rules(save)


def moe(**sizes):
    return hf.MixtralForCausalLM(hf.MixtralConfig(**SIZES | dict(num_key_value_heads=2, num_local_experts=4) | sizes))


def frozen(model):
    model.model.layers[0].requires_grad_(False)
    model.model.embed_tokens.requires_grad_(False)
    return model


def lora(rank):
    return peft.get_peft_model(llama(), peft.LoraConfig(r=rank, target_modules=["q_proj"], task_type="CAUSAL_LM"))


def prefix_tuned():
    config = dict(task_type="CAUSAL_LM", num_virtual_tokens=4, prefix_projection=True, encoder_hidden_size=24)
    return peft.get_peft_model(llama(), peft.PrefixTuningConfig(**config))


HEALTHY = {
    "tied": (lambda: llama(tie_word_embeddings=True), {}),
    "frozen": (lambda: frozen(llama()), {}),
    "experts-saved-apart": (moe, {}),
    "frozen-experts": (lambda: frozen(moe()), {}),
    "lora": (lambda: lora(4), {}),
    "prefix": (prefix_tuned, {}),
    "bf16": (lambda: llama().bfloat16(), {}),
    "sgd": (llama, dict(optim="sgd")),
    "adafactor": (llama, dict(optim="adafactor")),
    "rmsprop": (llama, dict(optim="rmsprop")),
    "accumulation": (llama, dict(gradient_accumulation_steps=3, lr_scheduler_type="cosine", warmup_steps=2)),
    "plateau": (llama, dict(lr_scheduler_type="reduce_lr_on_plateau", eval_strategy="steps", eval_steps=3)),
}


def short_run(model, folder, **settings):
    settings |= dict(max_steps=6, save_steps=6, per_device_train_batch_size=2, use_cpu=True, report_to=[])
    hf.Trainer(model, hf.TrainingArguments(str(folder), **settings), None, TOKENS[:10], TOKENS[:2]).train()
    return folder / "checkpoint-6"


@pytest.mark.parametrize("kind", HEALTHY)
def test_healthy_saves_of_the_trainer(tmp_path, kind):
    model, settings = HEALTHY[kind]
    save = short_run(model(), tmp_path, **settings)
    assert not rules(save) and resumes(save)


def test_save_only_model_is_healthy(tmp_path):
    save = short_run(llama(), tmp_path, save_only_model=True)
    assert not rules(save) and lens("resume", tmp_path).report["resume"]["rejected"][0]["reason"].endswith("state")


@pytest.mark.parametrize(
    ("model", "other"),
    [
        (llama, lambda: llama(hidden_size=128)),
        (llama, lambda: llama(vocab_size=520)),
        (llama, lambda: llama(intermediate_size=96)),
        (llama, lambda: llama(num_key_value_heads=1)),
        (llama, lambda: llama(num_hidden_layers=5)),
        (llama, lambda: lora(4)),
        (lambda: lora(4), lambda: lora(8)),
        (lambda: lora(4), llama),
        (moe, lambda: moe(hidden_size=32)),
    ],
    ids=["width", "vocabulary", "mlp", "heads", "depth", "adapter", "rank", "base", "experts"],
)
def test_another_models_optimizer(tmp_path, model, other):
    save = short_run(model(), tmp_path / "run")
    shutil.copy(short_run(other(), tmp_path / "other") / "optimizer.pt", save)
    assert rules(save) == rules(save, "--headers-only") == ["state-mismatch"]


@pytest.mark.parametrize(
    ("dtypes", "expected"),
    [((torch.half,), ["lost-moments"]), ((torch.half, torch.float), ["lost-moments"]), ((torch.bfloat16,), [])],
)
def test_moments_in_half_precision(save, dtypes, expected):
    def cast(saved):
        for state in saved["state"].values():
            for dtype in dtypes:
                state.update({key: state[key].to(dtype) for key in ("exp_avg", "exp_avg_sq")})

    edit_torch(save / "optimizer.pt", cast)
    assert rules(save) == expected


def script_save(path, updates, step, **more):
    torch.manual_seed(0)
    model, head = torch.nn.Sequential(torch.nn.Linear(8, 24), torch.nn.Linear(24, 8)), torch.nn.Linear(8, 5)
    optimizer = torch.optim.AdamW([*model.parameters(), *head.parameters()])
    for _ in range(updates):
        head(model(torch.randn(4, 8))).square().mean().backward()
        optimizer.step()
    torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict(), "step": step} | more, path)
    return path


@pytest.mark.parametrize(
    ("updates", "step", "is_restart"),
    [(100, 100, False), (100, 99, False), (25, 100, False), (33, 100, False), (400, 100, False), (60, 100, True)],
)
def test_a_scripts_step_may_count_batches(tmp_path, updates, step, is_restart):
    save = script_save(tmp_path / "step_100.pt", updates, step)
    assert rules(save) == ["state-restarted"] * is_restart and resumes(save)


@pytest.mark.parametrize(("name", "lost"), [("trainer-zero2", "rng_state_0.pth"), ("trainer-zero3", "rng_state_1.pth")])
def test_the_trainer_on_two_ranks(tmp_path, name, lost):
    save = shutil.copytree(RANKS / name, tmp_path / name) / "checkpoint-4"
    assert resumes(save)
    for file in (lost, "latest"):
        (save / file).rename(tmp_path / file)
        assert rules(save) == ["missing-state"] and mentions(lens("analyze", save), file) and not resumes(save)
        (tmp_path / file).rename(save / file)
    edit_json(save / "trainer_state.json", global_step=8)
    assert "state-mismatch" in rules(save)
    (save / "latest").write_text("global_step8")
    assert mentions(lens("analyze", save), "does not name global_step4")


def test_the_trainer_needs_its_scheduler_unless_deepspeed_has_one(tmp_path):
    save = shutil.copytree(RANKS / "trainer-zero2", tmp_path / "run") / "checkpoint-4"
    edit_torch(save / "scheduler.pt", lambda saved: saved.update(last_epoch=6))
    assert rules(save) == ["state-mismatch"]
    (save / "scheduler.pt").unlink()
    assert rules(save) == ["missing-state"]
    model = save / "global_step4/mp_rank_00_model_states.pt"
    edit_torch(model, lambda saved: saved.update(lr_scheduler={"last_batch_iteration": 3}))
    assert not rules(save)


def test_an_empty_folder_is_no_optimizer(tmp_path):
    save = shutil.copytree(RANKS / "trainer-zero2", tmp_path / "run") / "checkpoint-4"
    for file in (save / "global_step4").iterdir():
        file.unlink()
    assert rules(save) == ["missing-state"] and not resumes(save)


@pytest.mark.parametrize(
    ("old", "new"), [("model.safetensors", "ema.safetensors"), ("optimizer.pt", "optimizer.pt_old")]
)
def test_a_file_that_the_trainer_will_not_look_for(save, old, new):
    (save / old).rename(save / new)
    assert "missing-state" in rules(save) and not resumes(save)


@pytest.mark.parametrize("lost", ["critic/model*", "critic/optim*", "actor/extra_state*"])
def test_verl_needs_all_of_each_role(tmp_path, lost):
    save = shutil.copytree(RANKS / "verl", tmp_path / "run") / "global_step_4"
    shutil.copytree(save / "actor", save / "critic")
    assert resumes(save)
    for file in save.glob(lost):
        file.unlink()
    assert rules(save) == ["missing-state"]


def test_one_ranks_scheduler_is_behind(tmp_path):
    save = shutil.copytree(RANKS / "verl", tmp_path / "run") / "global_step_4"
    extra = save / "actor/extra_state_world_size_3_rank_2.pt"
    edit_torch(extra, lambda saved: saved["lr_scheduler"].update(last_epoch=2))
    assert rules(save) == ["state-mismatch"] and mentions(lens("analyze", save), extra.name)


@pytest.mark.parametrize("name", ["verl", "torchtitan"])
def test_saves_of_other_trainers(tmp_path, name):
    run = shutil.copytree(RANKS / name, tmp_path / name)
    report = lens("resume", run)
    assert quiet(report) and (report.report["resume"]["trainer"], report.report["resume"]["step"]) == (name, 4)
    save = Path(report.report["resume"]["checkpoint"])
    if name == "torchtitan":
        assert rules(save.rename(save.with_name("step-8"))) == ["state-mismatch"]
    else:
        (save / "data.pt").unlink()
        assert rules(save) == ["missing-state"]


@pytest.fixture
def one_rank(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    dist.init_process_group("gloo", init_method=f"file://{tmp_path}/store", rank=0, world_size=1)
    yield
    if dist.is_initialized():
        dist.destroy_process_group()


@pytest.mark.parametrize("kind", ["SHARDED_STATE_DICT", "FULL_STATE_DICT"])
def test_the_trainers_files_with_accelerates_fsdp_writer(save, one_rank, kind):
    model = fully_shard(llama(num_hidden_layers=2), mesh=dist.init_device_mesh("cpu", (1,)))
    optimizer = torch.optim.AdamW(model.parameters())
    for batch, _ in zip(torch.utils.data.DataLoader(TOKENS, 2), range(40), strict=False):
        model(**batch).loss.backward()
        optimizer.step()
    plugin = accelerate.FullyShardedDataParallelPlugin(fsdp_version=2, state_dict_type=kind)
    accelerator = accelerate.Accelerator(cpu=True)
    for name in ["optimizer.pt", *["model.safetensors", "config.json"] * kind.startswith("SHARDED")]:
        (save / name).unlink()
    save_fsdp_model(plugin, accelerator, model, str(save))
    save_fsdp_optimizer(plugin, accelerator, optimizer, model, str(save))
    assert not rules(save) and resumes(save)
    edit_json(save / "trainer_state.json", global_step=30)
    assert rules(save) == ["state-mismatch"]
    edit_json(save / "trainer_state.json", global_step=40)
    weights = next(save.glob("pytorch_model_fsdp*"))
    weights.unlink() if weights.is_file() else shutil.rmtree(weights)
    assert rules(save) == ["no-tensors" if kind.startswith("SHARDED") else "missing-state"] and not resumes(save)


def test_accelerates_saves(tmp_path):
    accelerator, model = accelerate.Accelerator(cpu=True), llama(num_hidden_layers=1)
    optimizer = torch.optim.AdamW(model.parameters())
    model, optimizer, scheduler = accelerator.prepare(model, optimizer, torch.optim.lr_scheduler.LinearLR(optimizer))
    accelerator.register_for_checkpointing(torch.nn.Linear(4, 4))
    for step, batch in zip((1, 2), torch.utils.data.DataLoader(TOKENS, 2), strict=False):
        accelerator.backward(model(**batch).loss)
        optimizer.step()
        scheduler.step()
        accelerator.save_state(save := tmp_path / f"step_{step}")
    assert not rules(save) and resumes(save)
    for file in ("custom_checkpoint_0.pkl", "random_states_0.pkl", "scheduler.bin", "optimizer.bin"):
        (save / file).rename(tmp_path / "aside")
        assert resumes(tmp_path / "step_1"), file
        (tmp_path / "aside").rename(save / file)
    # As on four ranks.
    edit_torch(save / "scheduler.bin", lambda saved: saved.update(last_epoch=8))
    assert not rules(save)
    shutil.copy(tmp_path / "step_1/optimizer.bin", save)
    assert rules(save) == ["state-mismatch"]


class Module(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = torch.nn.Sequential(torch.nn.Linear(8, 24), torch.nn.Linear(24, 8))

    def training_step(self, batch):
        return self.net(batch).square().mean()

    def configure_optimizers(self):
        optimizer = torch.optim.AdamW(self.parameters())
        return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 1)]


class TwoOptimizers(Module):
    def __init__(self):
        super().__init__()
        self.automatic_optimization = False

    def training_step(self, batch):
        self.manual_backward(super().training_step(batch))
        for optimizer in self.optimizers():
            optimizer.step()

    def configure_optimizers(self):
        return [torch.optim.AdamW(part.parameters()) for part in self.net]


def fit(module, path, weights_only=False, **settings):
    trainer = lightning.Trainer(max_epochs=3, accelerator="cpu", logger=False, enable_checkpointing=False, **settings)
    trainer.fit(module, torch.utils.data.DataLoader(torch.randn(40, 8), 2))
    trainer.save_checkpoint(path, weights_only=weights_only)
    return path


@pytest.mark.parametrize(("module", "settings"), [(Module, dict(accumulate_grad_batches=3)), (TwoOptimizers, {})])
def test_healthy_saves_of_lightning(tmp_path, module, settings):
    assert not rules(save := fit(module(), tmp_path / "epoch=2.ckpt", **settings)) and resumes(save)
    assert not rules(fit(module(), save, weights_only=True, **settings)) and not resumes(save)


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda saved: saved.pop("optimizer_states"), "missing-state"),
        (lambda saved: saved.pop("lr_schedulers"), "missing-state"),
        (lambda saved: saved["optimizer_states"][0]["state"][0]["step"].fill_(70), "state-mismatch"),
        (
            lambda saved: [s["step"].fill_(20) for s in saved["optimizer_states"][0]["state"].values()],
            "state-restarted",
        ),
        (lambda saved: saved["optimizer_states"][0]["state"].clear(), "missing-state"),
        (lambda saved: saved["optimizer_states"].clear(), "missing-state"),
    ],
)
def test_lightnings_state(tmp_path, change, expected):
    edit_torch(save := fit(Module(), tmp_path / "epoch=2.ckpt"), change)
    assert rules(save) == [expected] and resumes(save) == (expected == "state-restarted")


def test_lightnings_sharded_folder(tmp_path, monkeypatch):
    class Sharded(Module):
        def configure_model(self):
            fully_shard(self.net, mesh=self.device_mesh["data_parallel"])

    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    try:
        with mock.patch.dict(os.environ):  # Lightning leaves its rank and its port there.
            save = fit(Sharded(), tmp_path / "epoch=2.ckpt", strategy=ModelParallelStrategy(), devices=1)
    finally:
        dist.destroy_process_group()
    assert save.is_dir() and not rules(save) and resumes(save)
    (save / "meta.pt").unlink()
    assert rules(save) == ["unfinished-save"]


OURS = """
trainers:
  - name: our loop
    signs: "engine_#.pt"
    state: [{part: adam.pt}, {part: "engine_#.pt"}, {part: "adam.pt:schedule"}]
    last: DONE
    pointer: NEWEST
    updates: "engine_0.pt:taken"
"""


def test_a_trainer_of_ones_own(save, tmp_path):
    (tmp_path / "ours.yaml").write_text(OURS)
    config = ("--config", tmp_path / "ours.yaml")
    for name in ("trainer_state.json", "training_args.bin", "scheduler.pt", "rng_state.pth"):
        (save / name).unlink()
    edit_torch((save / "optimizer.pt").rename(save / "adam.pt"), lambda saved: saved.update(schedule={"warmup": 5}))
    for rank in (0, 1, 2):
        torch.save({"taken": 40, "rng": torch.get_rng_state()}, save / f"engine_{rank}.pt")
    assert rules(save, *config) == ["unfinished-save"] and lens("resume", tmp_path, *config).code == 1
    (save / "DONE").touch()
    assert not rules(save, *config) and lens("resume", tmp_path, *config).report["resume"]["trainer"] == "our loop"
    (tmp_path / "NEWEST").write_text("30\r\n")
    assert lens("resume", tmp_path, *config).code == 1 and lens("resume", tmp_path).code == 0
    (save / "engine_1.pt").unlink()
    assert mentions(lens("analyze", save, *config), "lacks engine_1.pt")


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("last:", "lasts:", "last"),
        ('"engine_0.pt:taken"', "taken", "state.pt:step"),
        ("last: DONE", "last: /DONE", "a file of the save"),
        ('    signs: "engine_#.pt"\n', "", "signs"),
        ("last: DONE", "checks: [shapes]", "parameters"),
    ],
)
def test_a_mistake_in_a_row_is_placed(tmp_path, old, new, said):
    (tmp_path / "ours.yaml").write_text(OURS.replace(old, new))
    run = lens("resume", tmp_path, "--config", tmp_path / "ours.yaml")
    assert run.code == 2 and "ours.yaml:" in run.stderr and said in run.stderr
