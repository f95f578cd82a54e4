"""Small runs with lens's callbacks. As a program, it is one rank of such a run, and writes how that ended."""

import os
import sys
from pathlib import Path

import ckpt_lens
import lightning.pytorch as pl
import torch
import transformers as hf
from builders import TOKENS, llama
from ckpt_lens.callbacks import LightningCheck, TrainerCheck


class Poison(hf.TrainerCallback):
    def __init__(self, step):
        self.step = step

    def on_step_end(self, args, state, control, model, **_):
        if state.global_step == self.step:
            model.lm_head.weight.data[3, 3] = torch.nan


def with_trainer(folder, steps=12, bad_step=None, check=None, **settings):
    settings = dict(max_steps=steps, save_steps=2, learning_rate=1e-3, lr_scheduler_type="constant") | settings
    arguments = hf.TrainingArguments(str(folder), use_cpu=True, report_to=[], disable_tqdm=True, **settings)
    callbacks = [Poison(bad_step)] + ([] if check is False else [check or TrainerCheck()])
    trainer = hf.Trainer(llama(), arguments, train_dataset=TOKENS, eval_dataset=TOKENS[:8], callbacks=callbacks)
    trainer.train()
    return trainer


def with_lightning(folder, steps=12, bad_step=None, package=pl, check=None, saving=None, **settings):
    class Model(package.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = torch.nn.Sequential(torch.nn.Linear(32, 64), torch.nn.GELU(), torch.nn.Linear(64, 32))

        def training_step(self, batch, _):
            return (self.net(batch) - batch).square().mean()

        def optimizer_step(self, *args, **keywords):
            super().optimizer_step(*args, **keywords)
            if self.global_step + 1 == bad_step:
                self.net[0].weight.data[3, 3] = torch.nan

        def configure_optimizers(self):
            return torch.optim.AdamW(self.parameters())

    torch.manual_seed(0)
    saving = dict(filename="{step}", every_n_train_steps=2) | (saving or {})
    callbacks = [package.callbacks.ModelCheckpoint(folder, **saving), check or LightningCheck()]
    quiet = dict(logger=False, enable_progress_bar=False, enable_model_summary=False)
    trainer = package.Trainer(max_steps=steps, accelerator="cpu", callbacks=callbacks, **quiet, **settings)
    trainer.fit(Model(), torch.utils.data.DataLoader(torch.randn(400, 32), batch_size=4))
    return trainer


if __name__ == "__main__":
    library, folder, bad_step = sys.argv[1], Path(sys.argv[2]), int(sys.argv[3])
    try:
        if library == "trainer":
            with_trainer(folder / "run", bad_step=bad_step, save_total_limit=1, ddp_backend="gloo")
        else:
            with_lightning(folder / "run", bad_step=bad_step, devices=2, strategy="ddp")
        outcome = "finished"
    except ckpt_lens.CheckFailed as error:
        outcome = str(error)
    (folder / f"rank{os.environ['RANK']}.txt").write_text(outcome)
    torch.distributed.barrier()
    os._exit(0)  # Gloo's threads sometimes abort a regular exit.
