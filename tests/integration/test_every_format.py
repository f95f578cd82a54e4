"""What holds for all formats alike: the same weights read the same, and damage never passes for a whole file."""

import random

import numpy as np
import pytest
from support import SEED, assert_reads, lens, noise
from writers import WRITERS, as_tensors

ARRAYS = {
    "embed.weight": noise(70, 48).numpy(),
    "layers.0.mlp.weight": noise(33, 7, 5, seed=1).half().numpy(),
    "layers.0.mlp.bias": noise(33, seed=2).double().numpy(),
    "layers.0.position_ids": np.arange(-5, 45, dtype=np.int32).reshape(5, 10),
}
# Several slabs, which workers share.
LARGE = {"head.weight": noise(2100, 1024, seed=3).half().numpy()}
# These checksum their data, so no changed byte can change a value unseen.
CHECKSUMMED = {
    "m.pth",
    "dcp",
    "m.npz",
    "deflated.npz",
    "checked.h5",
    "zlib.joblib",
    "gzip.joblib",
    "bz2.joblib",
    "xz.joblib",
    "m.tar.gz",
    "m.zip",
    "m.pt.gz",
}


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    path = tmp_path_factory.mktemp("reference") / "m.safetensors"
    WRITERS[path.name](ARRAYS | LARGE, path)
    run = lens("analyze", path)
    assert_reads(run, as_tensors(ARRAYS | LARGE))
    return path, run


def hashes(run):
    return sorted(entry["hash"] for entry in run.tensors.values())


def content(run):
    keys = ["dtype", "shape", "bucket", "metrics"]
    return {name: [entry[key] for key in keys] for name, entry in run.tensors.items()}


@pytest.mark.parametrize("name", WRITERS)
def test_the_same_weights_are_identical(tmp_path, reference, name):
    WRITERS[name](ARRAYS | LARGE, tmp_path / name)
    run = lens("analyze", tmp_path / name)
    assert (run.code, run.alarms) == (0, [])
    assert content(run) == content(reference[1])
    for sides in [(reference[0], tmp_path / name), (tmp_path / name, reference[0])]:
        diff = lens("diff", *sides)
        statuses = {entry["name"]: entry["status"] for entry in diff.report["comparison"]["tensors"]}
        assert (diff.code, statuses) == (0, dict.fromkeys(ARRAYS | LARGE, "identical"))


@pytest.mark.parametrize("name", ["m.npz", "m.h5", "zlib.joblib", "m.gguf"])
def test_a_folder_of_one_file_is_that_file(tmp_path, name):
    WRITERS[name](ARRAYS, tmp_path / name)
    assert_reads(lens("analyze", tmp_path), as_tensors(ARRAYS))
    # Arrays beside an ONNX model, here a cut one, are more likely its statistics than its weights.
    (tmp_path / name).with_suffix(".onnx").write_bytes(b"\x08\x08\x12\x07pytorch")
    assert lens("analyze", tmp_path).code == (0 if name in ["m.h5", "m.gguf"] else 1)


def test_statistics_beside_an_orbax_checkpoint_are_not_taken_for_it(tmp_path):
    WRITERS["orbax-zarr3"](ARRAYS, tmp_path / "step")
    WRITERS["m.npz"](LARGE, tmp_path / "step/stats.npz")
    statistics = {f"stats.{name}": array for name, array in LARGE.items()}
    assert_reads(lens("analyze", tmp_path / "step"), as_tensors(ARRAYS | statistics))


def damaged_copies(target, chance, count):
    """Cuts or changes one file of the target at a time, and yields whether it was cut, and where."""
    files = sorted(path for path in target.rglob("*") if path.is_file()) if target.is_dir() else [target]
    for turn in range(count):
        file = chance.choice(files)
        data = file.read_bytes()
        if not data:
            continue
        # Headers are at the ends, and matter more than their share of the bytes.
        near = chance.randrange(min(len(data), 600))
        at = chance.choice([near, len(data) - 1 - near, chance.randrange(len(data))])
        is_cut = turn % 3 == 0
        changed = bytes([data[at] ^ chance.randrange(1, 256)])
        file.write_bytes(data[:at] if is_cut else data[:at] + changed + data[at + 1 :])
        yield is_cut, (file.name, at, changed)
        file.write_bytes(data)


@pytest.mark.parametrize("name", WRITERS)
def test_cuts_and_changed_bytes(tmp_path, name):
    target = tmp_path / name
    WRITERS[name](ARRAYS, target)
    healthy = lens("analyze", target)
    assert healthy.code == 0
    caught = 0
    for is_cut, place in damaged_copies(target, random.Random(f"{SEED} {name}"), 36):
        run = lens("analyze", target, timeout=30)
        assert run.code in (0, 1, 2), (place, run.stderr)
        assert "internal error" not in run.stderr, place
        caught += run.code == 1
        # What may be cut unseen is padding, or a file that the weights do not depend on.
        if run.code == 0 and is_cut:
            assert content(run) == content(healthy), place
        if run.code == 0 and name in CHECKSUMMED:
            assert hashes(run) == hashes(healthy), place
    assert caught > 0
