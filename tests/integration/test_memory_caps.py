"""Short of memory, a healthy checkpoint is read whole, or the run is exit 2 and says why. Nothing is blamed.

WHOLE_SWEEP=1 takes many more steps.
"""

import hashlib
import json
import os
import random
import shutil
import subprocess
from functools import cache, partial
from pathlib import Path

import h5py
import joblib
import numpy as np
import pytest
import torch.distributed.checkpoint as dcp
import zstandard
from builders import GPTQ, as_gptq, folder_with
from preloads import preloading
from support import LENS, SEED, lens, noise, overwrite, transformer
from torch.distributed.checkpoint._extension import ZStandard
from writers import WRITERS, as_tensors

KIB, MIB = 1 << 10, 1 << 20
IS_WHOLE = os.environ.get("WHOLE_SWEEP") == "1"
# Larger than the decoders' windows, and work for several workers.
ARRAYS = {f"layers.{i}.mlp.weight": noise(rows, 1024, seed=i).half().numpy() for i, rows in enumerate([2100, 300, 8])}
# bzip2 and LZMA are slow, and take their memory by the header alone.
FEW_ARRAYS = {name: array[:40] for name, array in ARRAYS.items()}
SLOW = ["bz2.joblib", "xz.joblib", "lzma.joblib"]


def save_zstd_dcp(arrays, path):
    dcp.save(as_tensors(arrays), storage_writer=dcp.FileSystemWriter(path, _extensions=[ZStandard()]), no_dist=True)


def save_zstd_hdf5(arrays, path):
    with h5py.File(path, "w") as file:
        for name, array in arrays.items():
            filters = {"chunks": array.shape, "compression": 32015, "allow_unknown_filter": True}
            dataset = file.create_dataset(name, array.shape, array.dtype, **filters)
            dataset.id.write_direct_chunk((0, 0), zstandard.compress(array.tobytes()))


def save_keras(_arrays, path):
    os.environ["KERAS_BACKEND"] = "torch"
    import keras  # Slow to import, and reads its backend then.

    keras.utils.set_random_seed(SEED)
    keras.Sequential([keras.Input((512,)), keras.layers.Dense(1024), keras.layers.Dense(64)]).save(path)


def save_hub_cache(arrays, path):
    """There, a file is a link to a blob that is named by its SHA-256."""
    (path / "blobs").mkdir(parents=True)
    (path / "snapshots/main").mkdir(parents=True)
    WRITERS["m.safetensors"](arrays, path / "blob")
    name = hashlib.sha256((path / "blob").read_bytes()).hexdigest()
    (path / "blob").rename(path / "blobs" / name)
    (path / "snapshots/main/model.safetensors").symlink_to(f"../../blobs/{name}")


def save_manifest(arrays, path):
    WRITERS["m.safetensors"](arrays, path.with_name("proven.safetensors"))
    assert lens("analyze", path.with_name("proven.safetensors"), "--save-manifest", path).code == 0
    # As `zstd -19` leaves it, with a window of 8 MiB.
    text = zstandard.open(path).read()
    with zstandard.open(path, "wb", zstandard.ZstdCompressor(level=19)) as file:
        file.write(text)


FORMATS = WRITERS | {
    "m.npy": lambda arrays, path: np.save(path, next(iter(arrays.values()))),
    "zstd-dcp": save_zstd_dcp,
    "lzf.h5": partial(WRITERS["m.h5"], compression="lzf"),
    "zstd.h5": save_zstd_hdf5,
    "chunks.h5": partial(WRITERS["m.h5"], chunks=(4, 128)),
    "m.keras": save_keras,
    "lzma.joblib": partial(joblib.dump, compress=("lzma", 6)),
    "trainer": lambda _, path: shutil.copytree(Path(__file__).parents[1] / "fixtures/trainers/transformers", path),
    "gptq": lambda _, path: folder_with(path, as_gptq(transformer(layers=2)), GPTQ),
}
FILES = FORMATS | {
    "m.manifest": save_manifest,
    "models--o--m": save_hub_cache,
    "unquantized": lambda _, path: folder_with(path, transformer(layers=2)),
}
RUNS = {name: f"analyze {name}" for name in FORMATS} | {
    "manifest": "analyze proven.safetensors --manifest m.manifest",
    "save-manifest": "analyze m.safetensors --save-manifest new.manifest",
    "sha256": "analyze models--o--m/snapshots/main --verify-sha256",
    "diff": "diff zstd-dcp orbax-ocdbt-zarr3",
    "diff-hdf5": "diff gzip.h5 lz4.joblib",
    "quant": "quant unquantized gptq",
}


def outcome(done):
    """All of the report that must not depend on the memory."""
    report = json.loads(done.stdout)
    keys = ["tensors", "coverage", "global"]
    read = [[checkpoint[key] for key in keys] for checkpoint in report["checkpoints"]]
    return read, report["findings"], report.get("comparison")


class Case:
    def __init__(self, folder, words):
        self.folder, self.command = folder, [LENS, *words, "--json", "-"]
        done = self.run()
        assert done.returncode == 0, done.stdout + done.stderr
        self.whole = outcome(done)

    def run(self, *prefix, workers=2, env=None):
        command = [*prefix, *self.command, "--num-workers", str(workers)]
        environment = os.environ | (env or {})
        return subprocess.run(command, capture_output=True, text=True, cwd=self.folder, env=environment, timeout=120)

    def passes(self, *prefix, **options):
        done = self.run(*prefix, **options)
        said = (prefix, options, done.returncode, done.stderr, done.stdout[:1500])
        if done.returncode == 0:
            assert outcome(done) == self.whole, said
            return True
        # Memory can run out before the report, or in the middle of it.
        findings = json.loads(done.stdout)["findings"] if done.stdout.endswith("\n}\n") else []
        assert (done.returncode, findings) == (2, []), said
        assert "out of memory" in done.stderr, said
        return False


@pytest.fixture(scope="module")
def case(tmp_path_factory):
    folder = tmp_path_factory.mktemp("healthy")

    @cache
    def make(run):
        words = RUNS[run].split()
        for name in [word.split("/")[0] for word in words]:
            if name in FILES and not (folder / name).exists():
                FILES[name](FEW_ARRAYS if name in SLOW else ARRAYS, folder / name)
        return Case(folder, words)

    return make


def capped(limit, size):
    return ["prlimit", f"--{limit}={size}", "--core=0"]


@cache
def least_cap(limit):
    """Below it, the dynamic loader or a library's constructor fails before any code of lens runs."""
    for size in range(8 * MIB, 24 * MIB, 128 * KIB):
        if subprocess.run([*capped(limit, size), LENS, "--version"], capture_output=True).returncode in (0, 2):
            return size
    raise AssertionError("lens does not start")


def caps(limit, chance):
    """Each step is taken at a random place within it, so that the cases together leave no wide gap."""
    if IS_WHOLE:
        steps = [*range(8 * MIB, 40 * MIB, 512 * KIB), *range(40 * MIB, 96 * MIB, MIB)]
        steps += range(96 * MIB, 257 * MIB, 8 * MIB)
    else:
        steps = [size * MIB for size in (8, 11, 14, 17, 20, 24, 28, 34, 44, 64, 256)]
    sizes = [chance.randrange(low, high, 4 * KIB) for low, high in zip(steps, steps[1:], strict=False)]
    return [size for size in [steps[0], *sizes, steps[-1]] if size >= least_cap(limit)]


@pytest.mark.parametrize("limit", ["data", "as"])
@pytest.mark.parametrize("run", RUNS)
def test_a_cap_blames_nothing(case, run, limit):
    chance = random.Random(f"{SEED} {run} {limit}")
    for size in caps(limit, chance):
        case(run).passes(*capped(limit, size), workers=chance.choice([1, 2, 3, 8]))
    assert case(run).passes(*capped(limit, 256 * MIB), workers=1)


@pytest.fixture(scope="module")
def refusing(tmp_path_factory):
    return preloading("refuse_memory", tmp_path_factory.mktemp("preload"))


# A cap seldom strikes a small allocation, so each library is also refused one at a time.
@pytest.mark.parametrize(
    ("library", "run", "calls"),
    [
        *(("libzstd", run, 4) for run in ["zstd-dcp", "orbax-zarr2", "orbax-ocdbt-zarr3", "zstd.h5"]),
        ("libzstd", "manifest", 2),
        ("libzstd", "save-manifest", 2),
        ("libz.", "deflated.npz", 4),
        ("libz.", "gzip.joblib", 4),
        ("libbz2", "bz2.joblib", 4),
        ("liblzma", "xz.joblib", 8),
        ("liblz4", "lz4.joblib", 6),
        ("libhdf5", "gzip.h5", 2600),
        ("libhdf5", "m.keras", 2600),
        ("program", "trainer", 60_000),
        ("program", "diff", 60_000),
    ],
)
def test_one_refusal_blames_nothing(case, refusing, library, run, calls):
    chosen = random.Random(f"{SEED} {run}").sample(range(calls), min(calls, 600 if IS_WHOLE else 20))
    env = refusing | {"REFUSED_LIBRARY": library}
    # Without a cap, libhdf5 is refused only what is beyond its own budget, and the file answers for that.
    passed = [case(run).passes(*capped("data", 256 * MIB), env=env | {"REFUSED_CALL": str(call)}) for call in chosen]
    assert not all(passed)


@pytest.mark.parametrize(
    ("library", "run", "calls"),
    [("libc.so", "orbax-zarr3", range(16, 40)), ("ld-linux", "m.h5", range(0, 340, 20))],
    ids=["listing-folders", "loading-plugins"],
)
def test_running_out_inside_the_c_library_blames_nothing(case, refusing, library, run, calls):
    env = refusing | {"REFUSED_LIBRARY": library, "REFUSED_FOR_GOOD": "1"}
    passed = [case(run).passes(env=env | {"REFUSED_CALL": str(call)}) for call in calls]
    assert not all(passed)


def test_the_report_of_an_earlier_run_is_withdrawn(case, refusing, tmp_path):
    command = [LENS, "analyze", case("zstd-dcp").folder / "zstd-dcp", "--json", tmp_path / "report.json"]
    subprocess.run(command, capture_output=True, check=True)
    env = refusing | {"REFUSED_LIBRARY": "libzstd", "REFUSED_CALL": "1"}
    assert subprocess.run(command, capture_output=True, env=os.environ | env).returncode == 2
    assert json.loads((tmp_path / "report.json").read_text())["status"] == "incomplete"


def test_damage_is_still_found_under_a_cap(tmp_path):
    WRITERS["gzip.h5"](FEW_ARRAYS, tmp_path / "m.h5")
    overwrite(tmp_path / "m.h5", (tmp_path / "m.h5").read_bytes().index(b"TREE\1"), b"FREE")
    for limit in ["data", "as"]:
        done = subprocess.run([*capped(limit, 256 * MIB), LENS, "analyze", tmp_path / "m.h5"], capture_output=True)
        assert done.returncode == 1 and b"malformed" in done.stdout
