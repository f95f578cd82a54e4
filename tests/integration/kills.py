"""Kills real training runs around their saves, and has the trainer itself judge what `lens resume` then prints.

Usage: PYTHONPATH=tests/acceptance python tests/integration/kills.py [MOMENTS] [SEED]. LENS names the binary.
"""

import hashlib
import json
import logging
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from collections import Counter
from pathlib import Path

import lightning
import torch
import transformers as hf
from builders import TOKENS, llama
from support import LENS

SAVES, INTERVAL = 3, 2
STEPS = SAVES * INTERVAL


def model():
    return llama(hidden_size=192, intermediate_size=512, num_hidden_layers=3)


def fingerprint(step, optimizer, scheduler):
    digest = hashlib.sha256()
    for parameter in (parameter for group in optimizer.param_groups for parameter in group["params"]):
        for tensor in (parameter, *(value for _, value in sorted(optimizer.state.get(parameter, {}).items()))):
            digest.update(tensor.detach().numpy().tobytes())
    return {"step": step, "state": f"{digest.hexdigest()} {scheduler.last_epoch}"}


def announcing(save, tell):
    def announced(*args, **keywords):
        tell({"begins": time.monotonic()})
        save(*args, **keywords)
        tell({"ends": time.monotonic()})

    return announced


def trainer(folder, tell, resume=None):
    class Watch(hf.TrainerCallback):
        def on_step_begin(self, args, state, control, optimizer, lr_scheduler, **_):
            tell(fingerprint(state.global_step, optimizer, lr_scheduler))
            if resume or state.global_step == STEPS:
                os._exit(0)

    settings = dict(max_steps=STEPS + 1, save_steps=INTERVAL, save_total_limit=2, report_to=[], disable_tqdm=True)
    arguments = hf.TrainingArguments(str(folder), per_device_train_batch_size=1, use_cpu=True, **settings)
    run = hf.Trainer(model(), arguments, train_dataset=TOKENS, callbacks=[Watch()])
    run._save_checkpoint = announcing(run._save_checkpoint, tell)
    run.train(resume_from_checkpoint=resume)


def with_lightning(folder, tell, resume=None):
    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = model()

        def on_train_batch_start(self, *_):
            tell(fingerprint(self.global_step, self.trainer.optimizers[0], self.lr_schedulers()))
            if resume or self.global_step == STEPS:
                os._exit(0)

        def training_step(self, batch):
            return self.model(**batch).loss

        def configure_optimizers(self):
            optimizer = torch.optim.AdamW(self.parameters())
            return [optimizer], [{"scheduler": torch.optim.lr_scheduler.LinearLR(optimizer), "interval": "step"}]

    saver = lightning.pytorch.callbacks.ModelCheckpoint(folder, every_n_train_steps=INTERVAL, save_last=True)
    # One save is the numbered file, the removal of the one before, and last.ckpt.
    save = saver.on_train_batch_end
    saver.on_train_batch_end = lambda run, *rest: (save if run.global_step % INTERVAL else announcing(save, tell))(
        run, *rest
    )
    quietly = dict(logger=False, enable_progress_bar=False, enable_model_summary=False)
    run = lightning.Trainer(max_steps=STEPS + 1, accelerator="cpu", callbacks=[saver], **quietly)
    run.fit(Module(), torch.utils.data.DataLoader(TOKENS, 1), ckpt_path=resume)


def events_of(train, folder, resume=None, kill=None):
    """Trains in a child process. `kill` is a save's number, and the seconds from its beginning."""
    reader, writer = os.pipe()
    # Lightning writes to the temporary folder first. On a cluster that is another disk, so the file is then copied.
    with tempfile.TemporaryDirectory(dir="/dev/shm") as staging:
        if (child := os.fork()) == 0:
            try:
                tempfile.tempdir = staging
                for stream in (1, 2) if resume or kill else ():
                    os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
                os.dup2(2, 1)
                train(folder, lambda event: os.write(writer, json.dumps(event).encode() + b"\n"), resume)
            except Exception:
                traceback.print_exc()
            finally:
                os._exit(0)
        os.close(writer)
        events = []
        with open(reader) as lines:
            for event in map(json.loads, lines):
                events.append(event)
                if kill and "begins" in event and sum("begins" in other for other in events) == kill[0] + 1:
                    time.sleep(max(0, event["begins"] + kill[1] - time.monotonic()))
                    os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
    return events


def kill_runs(train, moments, seed, scratch):
    """Counts how the kills ended. Raises if lens was wrong about one."""
    events = events_of(train, scratch / "whole")
    truth = [event for event in events if "state" in event]
    times = [event.get("begins", event.get("ends")) for event in events if "state" not in event]
    seconds = sorted(end - start for start, end in zip(times[::2], times[1::2], strict=True))[SAVES // 2]

    def step_resumed_from(save):
        first = [event for event in events_of(train, scratch / "again", str(save)) if "state" in event][:1]
        return first[0]["step"] if first and first[0] in truth and first[0]["step"] > 0 else None

    counts, draw = Counter(), random.Random(seed)
    for moment in range(moments):
        (folder := scratch / f"run{moment}").mkdir()
        events_of(train, folder, kill=(draw.randrange(SAVES), (moment + draw.random()) / moments * 1.15 * seconds))
        done = subprocess.run([LENS, "resume", folder], capture_output=True, text=True)
        steps = {str(save): step_resumed_from(save) for save in folder.iterdir()}
        best = max(filter(None, steps.values()), default=None)
        assert done.returncode == (0 if best else 1), (steps, done.stderr)
        assert steps.get(done.stdout.strip()) == best and bool(done.stdout) == bool(best), (steps, done.stderr)
        counts["resumed" if best else "nothing to resume from"] += 1
        counts["left a save that does not resume"] += None in steps.values()
    return counts


def main(moments=30, seed=0):
    logging.disable(logging.WARNING)
    torch.set_num_threads(1)
    model()  # The children then need not import it.
    for train in (trainer, with_lightning):
        with tempfile.TemporaryDirectory() as scratch:
            print(train.__name__, dict(kill_runs(train, moments, seed, Path(scratch))), flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
