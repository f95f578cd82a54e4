"""What the tests of NumPy's and joblib's files share."""

import numpy as np
import torch
from support import assert_reads, lens, noise

STATE = {name: noise(40, 30, seed=seed).numpy() for seed, name in enumerate("abc")}


class Touches:
    """Creates a file if it is ever unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return exec, (f"open({str(self.path)!r}, 'w')",)


def analyze_bytes(path, data, *options):
    path.write_bytes(data)
    return lens("analyze", path, *options, timeout=20)


def assert_holds(run, arrays):
    assert_reads(run, {name: torch.from_numpy(np.array(array, np.float64)) for name, array in arrays.items()})


def flipped(data, at, mask=1):
    return data[:at] + bytes([data[at] ^ mask]) + data[at + 1 :]


def rules(run):
    return [finding["rule"] for finding in run.alarms]


def left_out(run):
    return {entry["file"] for entry in run.checkpoint["coverage"]["left_out"]}


def records(align, shape=(50,)):
    """An array of records, and the numbers in it by the names of their fields."""
    inner = [("x", "<f8"), ("y", ">i2", (2, 3))]
    fields = [("flag", "u1"), (("title", "big"), ">f4"), ("label", "U3"), ("inner", inner), ("größe", "<f2", (4,))]
    array = np.zeros(shape, np.dtype(fields, align=align))
    numbers = {name: array[name] for name in ["flag", "big", "größe"]}
    numbers |= {f"inner.{name}": array["inner"][name] for name in "xy"}
    for seed, field in enumerate(numbers.values()):
        field[...] = np.random.default_rng(seed).uniform(1, 100, field.shape)
    return array, numbers
