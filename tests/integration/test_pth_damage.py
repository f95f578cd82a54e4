"""Damaged torch.save files: the cause, the place, and what survives."""

import io
import random
import zipfile

import pytest
import torch
import torch.distributed.checkpoint as dcp
from support import SEED, assert_metrics, lens, noise

STATE = {name: noise(12, 12, seed=seed) for seed, name in enumerate("abc")}


def saved(value=STATE, **options):
    stream = io.BytesIO()
    torch.save(value, stream, **options)
    return stream.getvalue()


def repacked(data, method=zipfile.ZIP_DEFLATED, change=lambda name, content: content):
    stream = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as old, zipfile.ZipFile(stream, "w", method) as new:
        for name in old.namelist():
            if (content := change(name, old.read(name))) is not None:
                new.writestr(name, content)
    return stream.getvalue()


def place(data, tensor):
    return data.index(tensor.numpy().tobytes())


def flipped(data, at, mask=1):
    return data[:at] + bytes([data[at] ^ mask]) + data[at + 1 :]


def rules(run):
    return [finding["rule"] for finding in run.alarms]


@pytest.fixture
def analyze(tmp_path):
    def run(data, *options):
        (tmp_path / "m.pt").write_bytes(data)
        return lens("analyze", tmp_path / "m.pt", *options, timeout=20)

    return run


@pytest.mark.parametrize("is_zip", [True, False], ids=["zip", "legacy"])
def test_cut_file_keeps_its_whole_tensors(analyze, is_zip):
    data = saved(_use_new_zipfile_serialization=is_zip)
    first, second, third = sorted(STATE, key=lambda name: place(data, STATE[name]))
    cut = data[: place(data, STATE[second]) + 10]
    for run in [analyze(cut, "--headers-only"), analyze(cut)]:
        assert (rules(run), run.flagged("truncated")) == (["truncated"], {second, third})
    assert_metrics(run.tensors[first], STATE[first])
    assert rules(analyze(data[:200])) == ["truncated"]


def test_zeroed_tail_is_named(analyze):
    data = saved()
    run = analyze(data[: place(data, STATE["c"]) + 10].ljust(len(data), b"\0"))
    assert (rules(run), run.flagged("truncated")) == (["truncated"], {"c"})
    assert "zeros" in run.alarms[0]["message"]


def test_salvaged_tensors_are_still_verified(analyze):
    data = saved()
    run = analyze(flipped(data, place(data, STATE["a"]))[:-30])
    assert (run.flagged("truncated"), run.flagged("checksum-mismatch")) == (set(), {"a"})


@pytest.mark.parametrize("reach", [(-150, 10), (10, 650)], ids=["header", "descriptor"])
def test_salvage_goes_on_beyond_a_hole(analyze, reach):
    state = {name: noise(12, 12, seed=seed) for seed, name in enumerate("abcdef")}
    data = saved(state)
    begin, end = (place(data, state["b"]) + distance for distance in reach)
    run = analyze(data[:begin] + bytes(end - begin) + data[end : place(data, state["f"]) + 10])
    assert rules(run) == ["truncated"] and run.alarms[0]["offset"] <= begin
    assert {"b", "f"} <= run.flagged("truncated") <= set("abcf")
    for name in "de":
        assert_metrics(run.tensors[name], state[name])


def test_salvage_is_not_misled_by_signatures(analyze):
    data = saved()
    run = analyze(data[: place(data, STATE["b"])] + b"PK\3\4" * 1_000_000)
    assert (rules(run), run.flagged("truncated")) == (["truncated"], {"b", "c"})


def test_what_is_not_in_a_modules_state_dict_is_read_too(analyze):
    module = torch.nn.Linear(4, 4)
    module.register_buffer("kept", STATE["a"])
    module.register_buffer("cache", STATE["b"], persistent=False)
    module.table = STATE["c"]
    for protocol in (2, 4):
        data = saved(module, pickle_protocol=protocol)
        run = analyze(data)
        assert (run.code, set(run.tensors)) == (0, {*module.state_dict(), "_attributes.cache", "_attributes.table"})
    assert rules(analyze(flipped(data, place(data, STATE["b"])))) == ["checksum-mismatch"]
    absent = repacked(data, change=lambda name, old: None if old == STATE["c"].numpy().tobytes() else old)
    assert analyze(absent).flagged("malformed") == {"_attributes.table"}
    module.hidden, module.future = torch.zeros(2, 64, 64), torch.full((8, 8), -torch.inf).triu()
    assert rules(analyze(saved(module))) == []
    module.table = STATE["c"] * torch.nan
    assert analyze(saved(module)).flagged("non-finite") == {"_attributes.table"}


def test_broken_directory(analyze):
    data = saved()
    run = analyze(flipped(data, data.rindex(b"PK\1\2")))
    assert rules(run) == ["malformed"]
    assert_metrics(run.tensors["c"], STATE["c"])


def test_changed_pickle(analyze):
    data = saved({"weight": STATE["a"]})
    run = analyze(flipped(data, data.index(b"weight")))
    assert rules(run) == ["checksum-mismatch"] and "data.pkl" in run.alarms[0]["message"]


@pytest.mark.parametrize("content", [None, b"1234"], ids=["absent", "short"])
def test_bad_storage_spares_the_others(analyze, content):
    run = analyze(repacked(saved(), change=lambda name, old: content if name.endswith("data/1") else old))
    assert (rules(run), run.flagged("malformed")) == (["malformed"], {"b"})
    assert_metrics(run.tensors["c"], STATE["c"])


def test_changed_parts_of_sparse_and_quantized_tensors(analyze):
    scales = noise(12).abs().double() + 0.01
    quantized = torch.quantize_per_channel(STATE["a"], scales, torch.zeros(12, dtype=torch.long), 0, torch.qint8)
    data = saved({"q": quantized, "s": STATE["b"].to_sparse()})
    for name, part in [("q", scales), ("s", STATE["b"])]:
        run = analyze(flipped(data, place(data, part)))
        assert run.code == 1 and [finding["tensors"] for finding in run.alarms] == [[name]]
        finding = run.alarms[0]
        assert finding["rule"] == "checksum-mismatch"
        assert 0 <= place(data, part) - finding["offset"] < finding["length"]


def test_lone_dcp_data_file_does_not_pass(tmp_path, analyze):
    dcp.save(STATE, checkpoint_id=tmp_path / "step")
    data = (tmp_path / "step" / "__0_0.distcp").read_bytes()
    for content in [data, data[:-300]]:
        run = analyze(content, "--format", "pytorch")
        assert run.code == 2 and "folder" in run.stderr


@pytest.mark.parametrize("kind", ["zip", "deflated", "legacy"])
def test_cuts_and_changed_bytes(analyze, kind):
    data = saved(_use_new_zipfile_serialization=kind != "legacy")
    data = repacked(data) if kind == "deflated" else data
    healthy, chance = analyze(data), random.Random(SEED)
    assert healthy.code == 0
    for size in chance.sample(range(len(data)), 60):
        assert analyze(data[:size]).code in ((1,) if size > 64 else (1, 2)), size
    for at in chance.sample(range(len(data)), 150):
        run = analyze(flipped(data, at, chance.randrange(1, 256)))
        assert run.code in (0, 1, 2), (at, run.stderr)
        if run.code == 0 and kind != "legacy":
            assert run.tensors == healthy.tensors, at
            assert kind != "zip" or all(not 0 <= at - place(data, t) < t.nbytes for t in STATE.values()), at
