"""When `lens drift` fails a run, and which save it calls the last healthy one."""

import json
import shutil

import lightning
import pytest
import torch
import transformers as hf
from safetensors.torch import load_file, save_file
from support import SEED, lens, noise, transformer
from test_drift import Q, save, walk

TOKENS = [{"input_ids": (ids := (torch.arange(8) * (i % 3 + 1) + i) % 32), "labels": ids} for i in range(96)]


def verdict(*arguments):
    """The exit code, the last healthy save, and each error with its save."""
    run = lens("drift", *arguments)
    name = lambda path: path and path.rsplit("/")[-1].removesuffix(".safetensors").removesuffix(".pt")  # noqa: E731
    errors = [(f["rule"], name(f["checkpoint"])) for f in run.alarms if f["severity"] == "error"]
    return run.code, name(run.report["drift"]["last_healthy"]), errors


def shoved(state, std=0.03):
    return {name: t + noise(*t.shape, std=std, seed=7000 + i) for i, (name, t) in enumerate(state.items())}


def small(seed=0, layers=4, width=32):
    return transformer(layers=layers, width=width, seed=seed)


# Real runs


def train(folder, rate, seed=0, warm_up=0, burst=range(0), burst_rate=0, steps=60, adapters=False):
    class Burst(hf.TrainerCallback):
        def on_pre_optimizer_step(self, args, state, control, optimizer, **_):
            if state.global_step in burst:
                for group in optimizer.param_groups:
                    group["lr"] = burst_rate

    torch.manual_seed(SEED * 100 + seed)
    sizes = dict(vocab_size=32, hidden_size=32, intermediate_size=64, num_hidden_layers=2, num_attention_heads=2)
    model = hf.LlamaForCausalLM(hf.LlamaConfig(**sizes))
    if adapters:
        import peft

        model = peft.get_peft_model(model, peft.LoraConfig(r=4, target_modules="all-linear"))
    schedule = dict(learning_rate=rate, warmup_steps=warm_up, lr_scheduler_type="constant_with_warmup")
    quiet = dict(use_cpu=True, report_to=[], disable_tqdm=True)
    arguments = hf.TrainingArguments(str(folder), max_steps=steps, save_steps=10, logging_steps=2, **schedule, **quiet)
    hf.Trainer(model, arguments, train_dataset=TOKENS, callbacks=[Burst()]).train()
    return folder


@pytest.fixture(scope="module")
def from_scratch(tmp_path_factory):
    return [train(tmp_path_factory.mktemp("run"), 1e-2, seed, warm_up) for seed, warm_up in enumerate([0, 50])]


def test_early_training_with_large_steps_is_healthy(from_scratch):
    for folder in from_scratch:
        assert verdict(folder) == (0, "checkpoint-60", [])
        assert verdict(*(folder / f"checkpoint-{step}" for step in (10, 20, 60))) == (0, "checkpoint-60", [])
        assert lens("drift", folder).report["drift"]["steps"][0]["rel_l2"] > 0.05


class Settings:
    pass


def with_notes(run, copy):
    """A copy in which each save has the note `unknown-call`."""
    for path in shutil.copytree(run, copy).glob("*/training_args.bin"):
        torch.save(Settings(), path)
    assert lens("analyze", copy / "checkpoint-10").findings("unknown-call")
    return copy


@pytest.mark.parametrize(("step", "healthy"), [(10, 60), (30, 60), (60, 50)])
def test_a_note_does_not_hide_lost_weights(from_scratch, tmp_path, step, healthy):
    folder = with_notes(from_scratch[0], tmp_path / "run")
    path = folder / f"checkpoint-{step}" / "model.safetensors"
    save_file({Q: load_file(path)[Q].clone()}, path)
    code, last, errors = verdict(folder)
    assert (code, last) == (1, f"checkpoint-{healthy}") and ("weights-lost", f"checkpoint-{step}") in errors


def test_a_note_does_not_hide_that_the_first_save_is_damaged(from_scratch, tmp_path):
    folder = with_notes(from_scratch[0], tmp_path / "run")
    path = folder / "checkpoint-10" / "model.safetensors"
    save_file({name: torch.full_like(t, 0.5) for name, t in load_file(path).items()}, path)
    assert verdict(folder) == (1, "checkpoint-60", [("implausible-weights", "checkpoint-10")])


def test_side_files_are_checked_and_are_no_movement(from_scratch, tmp_path):
    folder = shutil.copytree(from_scratch[0], tmp_path / "run")
    (folder / "checkpoint-20" / "optimizer.pt").write_bytes(b"")
    (folder / "checkpoint-60" / "rng_state.pth").write_bytes(b"")
    code, healthy, errors = verdict(folder)
    assert (code, healthy, {name for _, name in errors}) == (1, "checkpoint-50", {"checkpoint-20", "checkpoint-60"})
    for step in lens("drift", folder).report["drift"]["steps"]:
        assert {tensor["name"].split(".")[0] for tensor in step["tensors"]} == {"model", "lm_head"}


def test_another_model_at_another_scale_fails_although_the_loss_fell(tmp_path):
    other = {name: t * 5 for name, t in small(seed=5).items()}
    for step, (state, loss) in enumerate([(small(), 2.0), (other, 1.0)]):
        torch.save({"model": state, "loss": loss}, tmp_path / f"step_{step}.pt")
    assert verdict(tmp_path) == (1, "step_0", [("diverged", "step_1")])


def test_adapters_that_start_at_zero_are_healthy(tmp_path):
    assert verdict(train(tmp_path, 1e-2, warm_up=30, steps=40, adapters=True)) == (0, "checkpoint-40", [])


def test_a_save_of_a_run_with_another_seed_fails_although_the_loss_fell(from_scratch):
    saves = from_scratch[0] / "checkpoint-10", from_scratch[1] / "checkpoint-60"
    assert verdict(*saves) == (1, "checkpoint-10", [("diverged", "checkpoint-60")])


def test_a_run_whose_loss_blew_up_is_healthy_only_before(tmp_path):
    train(tmp_path, 3e-3, burst=range(40, 60), burst_rate=1)
    assert verdict(tmp_path) == (1, "checkpoint-40", [("diverged", "checkpoint-50")])
    assert verdict(tmp_path / "checkpoint-40", tmp_path / "checkpoint-50")[:2] == (1, "checkpoint-40")


def test_a_burst_from_which_the_loss_recovers_is_only_a_jump(tmp_path):
    train(tmp_path, 1e-3, burst=range(20, 30), burst_rate=2e-2)
    assert verdict(tmp_path) == (0, "checkpoint-60", []) and lens("drift", tmp_path).findings("drift-jump")
    for step in range(10, 61, 10):
        path = tmp_path / f"checkpoint-{step}" / "trainer_state.json"
        path.write_text(json.dumps(json.loads(path.read_text()) | {"log_history": []}))
    assert verdict(tmp_path) == (1, "checkpoint-20", [("diverged", "checkpoint-30")])


def test_a_learning_rate_of_zero_is_a_stalled_run(tmp_path):
    train(tmp_path, 1e-3, burst=range(20, 30), burst_rate=0, steps=30)
    assert verdict(tmp_path) == (1, "checkpoint-20", [("stalled-run", "checkpoint-30")])


def fit(folder, factor):
    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = torch.nn.Sequential(torch.nn.Linear(16, 64), torch.nn.Tanh(), torch.nn.Linear(64, 16))

        def training_step(self, batch):
            return (self.net(batch) - batch).square().mean()

        def configure_optimizers(self):
            optimizer = torch.optim.AdamW(self.parameters(), 1e-2)
            schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: factor if step >= 30 else 1)
            return [optimizer], [{"scheduler": schedule, "interval": "step"}]

    torch.manual_seed(SEED)
    saver = lightning.pytorch.callbacks.ModelCheckpoint(every_n_train_steps=10, save_top_k=-1, save_last=True)
    quiet = dict(accelerator="cpu", logger=False, enable_progress_bar=False, enable_model_summary=False)
    trainer = lightning.Trainer(max_steps=50, default_root_dir=folder, callbacks=[saver], **quiet)
    trainer.fit(Module(), torch.utils.data.DataLoader(noise(800, 16, std=1), 16))
    return folder


def test_lightning_that_blew_up(tmp_path):
    assert verdict(fit(tmp_path, 100)) == (1, "epoch=0-step=30.ckpt", [("diverged", "epoch=0-step=40.ckpt")])


def test_lightnings_last_ckpt(tmp_path):
    folder = fit(tmp_path, 1) / "checkpoints"
    last, newest = folder / "last.ckpt", folder / "epoch=0-step=50.ckpt"
    for targets in ([tmp_path], [folder], sorted(folder.iterdir(), reverse=True)):
        run = lens("drift", *targets)
        assert (run.code, run.alarms, run.report["drift"]["last_healthy"]) == (0, [], str(newest))
        assert (len(run.report["checkpoints"]), len(run.report["drift"]["steps"])) == (6, 4)

    content = torch.load(newest)
    content["state_dict"]["net.0.weight"][0, 0] = torch.nan
    torch.save(content, last)
    assert verdict(tmp_path) == (1, newest.name, [("non-finite", "last.ckpt")])
    shutil.copy(newest, last)
    torch.save(content, newest)
    assert verdict(tmp_path) == (1, "last.ckpt", [("non-finite", newest.name)])
    newest.unlink()
    assert verdict(tmp_path) == (0, "last.ckpt", [])
    shutil.copy(folder / "epoch=0-step=10.ckpt", last)
    assert verdict(tmp_path) == (0, "epoch=0-step=40.ckpt", [])


# Made-up runs, with saves at steps 0, 5, 10, ...


@pytest.mark.parametrize("kind", ["number", "tensor", "name"])
@pytest.mark.parametrize(
    ("losses", "has_recovered"),
    [
        ((10.0, 9.0), False),
        ((10.0, 0.85), True),
        ((0.7, 0.75), True),
        ((0.8, 10.0), False),
        ((0.8, 0.8), False),
        ((0.7, 10.0), False),
    ],
    ids=["stays-up", "comes-back", "falls-throughout", "logged-late", "never-logged-again", "rises-later"],
)
def test_only_a_logged_loss_excuses_a_jump(tmp_path, kind, losses, has_recovered):
    states = walk(3)
    states += walk(2, shoved(states[-1]))
    for step, (state, loss) in enumerate(zip(states, (1.0, 0.9, 0.8, *losses), strict=True)):
        extra = {"number": {"loss": loss}, "tensor": {"loss": torch.tensor(loss)}, "name": {}}[kind]
        torch.save({"model": state} | extra, tmp_path / f"step_{step}{f'-loss={loss}' * (kind == 'name')}.pt")
    code, healthy, errors = verdict(tmp_path)
    expected = (0, "step_4", []) if has_recovered else (1, "step_2", ["diverged"])
    assert (code, healthy[:6], [rule for rule, _ in errors]) == expected


@pytest.mark.parametrize(
    ("losses", "healthy"),
    [
        ((0.9, 0.8, 0.8, 0.8, 10, 9), "step_3"),
        ((0.8, 0.8, 0.8, 1.5, 2.9, 5.5), "step_4"),
        ((0.9, 0.1, 0.6, 0.02, 0.3, 1.2), "step_5"),
    ],
    ids=["at-once", "gradually", "only-noise"],
)
def test_a_loss_that_explodes_at_an_even_pace(tmp_path, losses, healthy):
    state = small()
    for step, loss in enumerate(losses):
        state = {
            n: t + noise(*t.shape, std=0.005, seed=1000 * (step + 1) + i) for i, (n, t) in enumerate(state.items())
        }
        torch.save({"model": state, "loss": loss}, tmp_path / f"step_{step}.pt")
    assert verdict(tmp_path)[:2] == (int(healthy != "step_5"), healthy)


def test_a_jump_before_the_second_save(tmp_path):
    first = small()
    save(tmp_path, [first, first, *walk(2, shoved(first))])[0].unlink()
    assert verdict(tmp_path) == (1, "step_5", [("diverged", "step_10")])


def test_a_long_first_step_before_the_end_of_a_schedule_is_no_jump(tmp_path):
    first = small()
    for step, state in zip((10, 90, 100), [first, *walk(2, shoved(first, 0.06))], strict=True):
        save_file(state, tmp_path / f"step_{step}.safetensors")
    assert verdict(tmp_path) == (0, "step_100", [])


def test_a_divergence_that_is_made_a_warning_ends_nothing(tmp_path):
    states = walk(3)
    save(tmp_path, states + walk(2, shoved(states[-1])))
    (tmp_path / "rules.yaml").write_text("version: 1\nrules: {diverged: {severity: warning}}")
    assert verdict(tmp_path) == (1, "step_10", [("diverged", "step_15")])
    assert verdict(tmp_path, "--config", tmp_path / "rules.yaml") == (0, "step_20", [])


DAMAGE = {
    "nan": lambda state: {name: t * torch.nan for name, t in state.items()},
    "zeros": lambda state: {name: t * 0 for name, t in state.items()},
    "spike": lambda state: state | {Q: state[Q].index_put((torch.tensor(0),) * 2, torch.tensor(1e12))},
    "another-seed": lambda state: small(seed=5),
    "another-width": lambda state: small(width=48),
    "other-names": lambda state: {f"net.{i}.weight": t for i, t in enumerate(state.values())},
    "one-tensor": lambda state: {Q: state[Q]},
    "half-the-layers": lambda state: {n: t for n, t in state.items() if "layers.0" in n or "layers.1" in n},
    "empty-tensors": lambda state: {name: t if t.ndim == 1 else torch.Tensor() for name, t in state.items()},
}


@pytest.mark.parametrize("kind", DAMAGE)
def test_a_bad_save_never_passes_and_does_not_cost_later_ones(tmp_path, kind):
    states = walk(5)
    paths = save(tmp_path, [*states[:2], DAMAGE[kind](states[2]), *states[3:]])
    run = lens("drift", tmp_path)
    assert run.code != 0 and run.report["drift"]["last_healthy"] == str(paths[4])
    assert run.report["drift"]["steps"][2]["from"] == str(paths[1])
    assert {finding["checkpoint"] for finding in run.alarms} <= {str(paths[2])}
    code, healthy, _ = verdict(*paths[1:3])
    assert code != 0 and healthy == "step_5"


@pytest.mark.parametrize("kind", ["nan", "zeros", "spike", "one-tensor", "other-names"])
def test_a_bad_first_save_does_not_cost_later_ones(tmp_path, kind):
    states = walk(4)
    save(tmp_path, [DAMAGE[kind](states[0]), *states[1:]])
    code, healthy, errors = verdict(tmp_path)
    assert code != 0 and healthy == "step_15" and {name for _, name in errors} <= {"step_0"}


def test_a_divergence_is_seen_across_a_damaged_save(tmp_path):
    states = walk(4)
    save(tmp_path, [*states[:3], DAMAGE["nan"](states[3]), *walk(2, shoved(states[3]))])
    code, healthy, errors = verdict(tmp_path)
    assert (code, healthy) == (1, "step_10") and ("diverged", "step_20") in errors


def test_a_restart_from_scratch_ends_the_run(tmp_path):
    save(tmp_path, walk(3) + walk(3, small(seed=5)))
    assert verdict(tmp_path) == (1, "step_10", [("diverged", "step_15")])


def test_a_grown_vocabulary_and_a_dropped_head_are_warnings(tmp_path):
    first, second = walk(2)
    grown = {name: torch.cat([t, noise(8, 32, seed=3)]) for name, t in second.items() if len(t) == 1000}
    save(tmp_path, [first | {"aux.weight": noise(4, 32)}, second | grown])
    run = lens("drift", tmp_path)
    assert (run.code, run.flagged("weights-changed")) == (0, {"aux.weight", *grown})


def test_the_same_weights_are_no_stall_without_steps_between(tmp_path):
    states = walk(2)
    paths = save(tmp_path, states)
    for name in ("final.safetensors", "step_6.safetensors"):
        save_file(states[1], tmp_path / name)
        run = lens("drift", *paths, tmp_path / name)
        assert (run.code, [finding["rule"] for finding in run.alarms]) == (0, ["same-weights"])


def test_a_frozen_selection_is_no_stall(tmp_path):
    states = walk(3)
    save(tmp_path, [state | {Q: states[0][Q]} for state in states])
    run = lens("drift", tmp_path, "--include", Q)
    assert (run.code, run.alarms) == (0, [])


@pytest.mark.parametrize(
    "pattern",
    [
        "checkpoint-{step}/model.safetensors",
        "llama_{step}.pt",
        "{step}.pt",
        "loss=0.{falling}-step={step}.ckpt",
        "loss=0.{falling}-epoch={step}.ckpt",
        "try{falling}/checkpoint-{step}/model.safetensors",
    ],
)
def test_steps_are_ordered_by_their_numbers(tmp_path, pattern):
    states = walk(5)
    paths = [tmp_path / "llama-7b.pt", *(tmp_path / pattern.format(step=5 * i, falling=9 - i) for i in range(1, 5))]
    for state, path in zip(states, paths, strict=True):
        path.parent.mkdir(parents=True, exist_ok=True)
        save_file(state, path) if path.suffix == ".safetensors" else torch.save(state, path)
    base = paths[:1] if "-" in pattern else []
    run = lens("drift", *base, paths[2], paths[4], paths[3], paths[1])
    assert [checkpoint["target"] for checkpoint in run.report["checkpoints"]] == [*map(str, base + paths[1:])]
    assert (run.code, run.alarms) == (0, [])


def test_numbers_that_are_no_steps_keep_the_order_given(tmp_path):
    paths = [tmp_path / f"error_0.{digit}.safetensors" for digit in (9, 5, 3)]
    for state, path in zip(walk(3), paths, strict=True):
        save_file(state, path)
    assert verdict(*paths) == (0, "error_0.3", [])
