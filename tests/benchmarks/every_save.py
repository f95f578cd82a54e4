"""Measures what it costs to check every save and every store: proof, --recursive, a large page, and a long watch.

Needs 3 GB of scratch space, and deletes what it made. Exits with 1 if a figure is past its limit.
"""

import hashlib
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from scale import in_mixture, write_model
from timing import LENS, measure, print_heading, print_row

MOST_GROWTH = 12
MOST_PAGE_BYTES = 10**7
SAVES = 200


def medians(commands: list[list[object]], runs: int = 9) -> list[float]:
    """Alternates between the commands."""
    rounds = [[measure(LENS, *command) for command in commands] for _ in range(runs)]
    assert all(usage.code == 0 for usages in rounds for usage in usages)
    return [statistics.median(usage.seconds for usage in usages) for usages in zip(*rounds, strict=True)]


def linked(source: Path, copy: Path) -> Path:
    copy.mkdir()
    for file in source.iterdir():
        (copy / file.name).hardlink_to(file)
    return copy


def proof(scratch: Path) -> bool:
    print_heading("Model", "Seconds", "With a seal", "With SHA256SUMS")
    models = {
        "1 GB in one file": write_model(scratch / "one", 1, 128, (2048, 2048)),
        "1 GB in 4 shards": write_model(scratch / "four", 4, 128, (2048, 2048)),
        "94,000 tensors, 0.8 GB": write_model(scratch / "experts", 8, 94_000, (64, 64), in_mixture),
    }
    for title, model in models.items():
        sealed, summed = (linked(model, model.with_suffix(suffix)) for suffix in (".sealed", ".summed"))
        assert measure(LENS, "analyze", sealed, "--seal").code == 0
        lines = [f"{hashlib.sha256(file.read_bytes()).hexdigest()}  {file.name}\n" for file in model.iterdir()]
        (summed / "SHA256SUMS").write_text("".join(lines))
        plain, *proven = medians([["analyze", target] for target in (model, sealed, summed)])
        print_row(title, f"{plain:.2f}", *(f"{seconds / plain:.2f}" for seconds in proven))
    page = scratch / "page.html"
    usage = measure(LENS, "analyze", scratch / "experts", "--html", page)
    print(f"\nThe page of 94,000 tensors: {page.stat().st_size / 1e6:.1f} MB in {usage.seconds:.1f} s")
    return page.stat().st_size < MOST_PAGE_BYTES


def store(scratch: Path) -> bool:
    print_heading("Small checkpoints", "100", "1,000", "Ratio")
    model = write_model(scratch / "small", 1, 10, (64, 64))
    growths = []
    for title in ("files in one folder", "folders"):
        roots = [scratch / f"{title} {count}" for count in (100, 1000)]
        for root, count in zip(roots, (100, 1000), strict=True):
            root.mkdir()
            for i in range(count):
                if title == "folders":
                    linked(model, root / f"model{i}")
                else:
                    (root / f"style{i}.safetensors").hardlink_to(next(model.glob("*.safetensors")))
        few, many = medians([["analyze", "-r", root] for root in roots])
        print_row(title, f"{few:.2f} s", f"{many:.2f} s", f"{many / few:.1f}")
        growths.append(many / few)
    return max(growths) <= MOST_GROWTH


def long_watch(scratch: Path) -> bool:
    """Beside the real Trainer, which keeps two saves."""
    import transformers as hf

    sys.path.append(str(Path(__file__).parents[1] / "acceptance"))
    from builders import TOKENS, llama

    run, log = scratch / "run", scratch / "events.jsonl"
    command = [LENS, "watch", run, "--seal", "--interval", "0.05", "--events", log]
    memory: list[float] = []
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as watcher:

        class Gauge(hf.TrainerCallback):
            def on_save(self, *_: object, **__: object) -> None:
                status = Path(f"/proc/{watcher.pid}/status").read_text()
                memory.append(int(status.split("VmHWM:")[1].split()[0]) / 1024)

        settings = dict(max_steps=10 * SAVES, save_steps=10, logging_steps=10, save_total_limit=2, learning_rate=1e-3)
        arguments = hf.TrainingArguments(str(run), use_cpu=True, report_to=[], disable_tqdm=True, **settings)
        trainer = hf.Trainer(llama(), arguments, train_dataset=TOKENS, callbacks=[Gauge()])
        trainer.remove_callback(hf.PrinterCallback)
        try:
            trainer.train()
            time.sleep(2)
        finally:
            watcher.terminate()
    events = [json.loads(line) for line in log.read_text().splitlines()]
    alarms = [finding for event in events for finding in event["findings"] if finding["severity"] != "info"]
    print_heading("Saves checked", "Compared", "Alarms", "Exit code", "Peak MiB after 50, 100, 150 and 200")
    peaks = ", ".join(f"{peak:.1f}" for peak in memory[49::50])
    print_row(len(events), sum(bool(e["compared_with"]) for e in events), len(alarms), watcher.returncode, peaks)
    return not alarms and watcher.returncode == 0 and memory[-1] <= 1.1 * memory[49]


if __name__ == "__main__":
    parts = [part for part in (proof, store, long_watch) if part.__name__ in sys.argv[1:] or len(sys.argv) == 1]
    with tempfile.TemporaryDirectory() as folder:
        results = [part(Path(folder)) for part in parts]
    sys.exit(0 if all(results) else 1)
