"""Orbax checkpoints from the real writers, whole and damaged."""

import json
import pickle
import random
import shutil
import subprocess
import sys
from pathlib import Path

import google_crc32c
import pytest
import torch
import zstandard
from servers import assert_stopped, files_in
from support import SEED, assert_reads, lens, noise, overwrite

GRID = "params.grid.kernel"
MODEL = {
    "params.rows.kernel": noise(64, 48, seed=1).bfloat16(),
    "params.columns.kernel": noise(48, 64, seed=2).half(),
    GRID: noise(128, 64, seed=3),
    "params.stack.kernel": noise(32, 3, 4, 8, seed=4).bfloat16(),
    "params.e4m3.kernel": noise(16, 16, std=1, seed=5).to(torch.float8_e4m3fn),
    "params.e5m2.kernel": noise(16, 16, std=1, seed=6).to(torch.float8_e5m2),
    "params.dense.bias": noise(5, seed=7).double(),
    "mask": noise(9, seed=8) > 0,
    "temperature": torch.tensor(0.7),
    "step": torch.tensor(1200),
}
VARIANTS = ["ocdbt-zarr2", "ocdbt-zarr3", "plain-zarr2", "plain-zarr3", "raw", "deep"]


def bytes_of(tensor):
    return tensor.reshape(-1).view(torch.uint8).numpy().tobytes()


@pytest.fixture(scope="module")
def saves(tmp_path_factory):
    root = tmp_path_factory.mktemp("orbax")
    arrays = {name: (str(t.dtype).removeprefix("torch."), tuple(t.shape), bytes_of(t)) for name, t in MODEL.items()}
    (root / "model.pkl").write_bytes(pickle.dumps(arrays))
    subprocess.run([sys.executable, Path(__file__).with_name("orbax_saves.py"), root], check=True)
    torch.save(MODEL, root / "model.pth")
    return root


@pytest.fixture
def copy(saves, tmp_path):
    return lambda name, to="copy": shutil.copytree(saves / name, tmp_path / to)


def assert_identical(base, other, *options):
    run = lens("diff", base, other, *options)
    assert {tensor["status"] for tensor in run.report["comparison"]["tensors"]} == {"identical"}, run.stdout


def only_alarm(run, rule):
    assert run.code == 1 and [finding["rule"] for finding in run.alarms] == [rule], run.stdout + run.stderr
    return run.alarms[0]


def unread(run):
    return {name for name, tensor in run.tensors.items() if not tensor["metrics"]}


def edit_json(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


def flip(path, offset):
    overwrite(path, offset, bytes([path.read_bytes()[offset] ^ 1]))


def largest_file(folder):
    return max((path for path in folder.rglob("*") if path.is_file()), key=lambda path: path.stat().st_size)


def left_out(run):
    return [entry["file"] for entry in run.checkpoint["coverage"]["left_out"]]


@pytest.mark.parametrize("variant", VARIANTS)
def test_every_element_is_read(saves, variant):
    run = lens("analyze", saves / variant, "--num-workers", 1)
    assert_reads(run, MODEL)
    assert (run.code, run.alarms, run.checkpoint["format"]) == (0, [], "orbax")
    assert lens("analyze", saves / variant, "--num-workers", 5).stdout == run.stdout
    assert_identical(saves / "model.pth", saves / variant)


def test_edges_inner_chunks_and_orders(saves, box, tmp_path):
    names = lens("tree", saves / "layouts").tensors
    assert len(names) == 8
    torch.save({name: MODEL[GRID].clone() for name in names}, tmp_path / "m.pth")
    assert_identical(tmp_path / "m.pth", saves / "layouts")
    remote = box.analyze(box.serve(files_in(saves)).url + "/layouts")
    assert_reads(remote, dict.fromkeys(names, MODEL[GRID]))


@pytest.mark.parametrize("workers", [1, 3])
def test_layers_of_a_sharded_stack(saves, copy, tmp_path, workers):
    stack = "params.stack.kernel"
    layers = {f"params.{i}.kernel": MODEL[stack][:, i].reshape(32, -1).T.contiguous() for i in range(3)}
    torch.save({name: tensor for name, tensor in MODEL.items() if name != stack} | layers, tmp_path / "m.pth")
    transforms = [
        {"from": "stack", "unstack": 1, "to": "{i}"},
        {"from": r"\.\d\.", "reshape": [32, -1]},
        {"from": r"\.\d\.", "transpose": [1, 0]},
    ]
    (tmp_path / "c.yaml").write_text(json.dumps({"version": 1, "diff": {"transforms": transforms}}))
    options = ["--config", tmp_path / "c.yaml", "--num-workers", workers]
    assert_identical(tmp_path / "m.pth", saves / "ocdbt-zarr3", *options)

    chunk = copy("plain-zarr2") / stack / "1.0.1.0"
    chunk.write_bytes(chunk.read_bytes()[:-40])
    finding = only_alarm(lens("diff", tmp_path / "m.pth", tmp_path / "copy", *options), "malformed")
    assert (finding["file"], finding["tensors"]) == (str(chunk), [stack])


def test_small_types(saves, tmp_path):
    plain = {name: torch.tensor(a) for name, a in pickle.loads((saves / "small-types.pkl").read_bytes()).items()}
    assert_reads(lens("analyze", saves / "small-types"), plain)
    torch.save(plain, tmp_path / "m.pth")
    run = lens("diff", tmp_path / "m.pth", saves / "small-types", "--atol", 0, "--rtol", 0)
    mismatches = {tensor["name"]: tensor["mismatch_count"] for tensor in run.report["comparison"]["tensors"]}
    assert mismatches == {name: tensor.isnan().sum() for name, tensor in plain.items()}


def test_chunks_of_a_chosen_fill_value_may_be_absent(saves):
    expected = {
        "f32": torch.full((8, 8), 0.1),
        "bf16": torch.full((8, 8), -1.5, dtype=torch.bfloat16),
        "i16": torch.full((8, 8), -7, dtype=torch.int16),
    }
    for tensor in expected.values():
        tensor[:3, :3] = 2
    run = lens("analyze", saves / "filled")
    assert_reads(run, expected)
    assert run.alarms == []


def test_what_lens_cannot_decode_is_unread(saves, copy):
    run = lens("analyze", saves / "blosc")
    assert run.code == 2 and unread(run) == {"w"} and "blosc" in run.findings("unread-tensor")[0]["message"]

    folder = copy("plain-zarr2")
    shutil.rmtree(folder / "mask")

    def use_other_handlers(metadata):
        metadata["tree_metadata"]["('mask',)"]["value_metadata"]["value_type"] = "QTensor"
        metadata["tree_metadata"]["('step',)"]["value_metadata"]["skip_deserialize"] = True

    edit_json(folder / "_METADATA", use_other_handlers)
    run = lens("analyze", folder)
    assert run.code == 2 and run.flagged("unread-tensor") == {"mask", "step"}


def test_an_early_release_has_a_msgpack_file_instead_of_metadata(copy):
    folder = copy("plain-zarr2")
    for name in ("_METADATA", "_CHECKPOINT_METADATA"):
        (folder / name).unlink()
    (folder / "checkpoint").write_bytes(b"\x81\xa4step\xb2PLACEHOLDER://step")
    run = lens("analyze", folder)
    assert_reads(run, MODEL)
    assert run.code == 0
    (folder / "checkpoint").write_bytes(b"\x81\xa1w\xc7\x0b\x01\x93\x91\x01\xa4int8\xc4\x01\x07")
    assert lens("analyze", folder).flagged("unread-tensor") == {"checkpoint"}


@pytest.mark.parametrize("remote", [False, True], ids=["local", "http"])
def test_items_and_steps(saves, box, remote):
    root = box.serve(files_in(saves)).url if remote else saves
    for path in ("7", "7/default", "7/default/_METADATA", "7/default/manifest.ocdbt", "7/_CHECKPOINT_METADATA"):
        run = box.analyze(f"{root}/default-run/{path}")
        assert_reads(run, {"kernel": MODEL[GRID]})
        assert run.code == 0
    run = box.analyze(f"{root}/items-run/7")
    assert_reads(run, {"params.kernel": MODEL[GRID], "ema.kernel": MODEL[GRID] * 2})
    assert run.code == 0


def test_a_step_without_its_record_or_an_item(copy, box, tmp_path):
    step = copy("items-run/7", "7")
    shutil.rmtree(step / "ema")
    run = lens("analyze", step)
    assert only_alarm(run, "missing-shard")["file"].endswith("/ema") and set(run.tensors) == {"params.kernel"}
    (step / "_CHECKPOINT_METADATA").unlink()
    for target in (step, box.serve(files_in(tmp_path)).url + "/7"):
        assert_reads(box.analyze(target), {"kernel": MODEL[GRID]})


def test_a_run_stands_for_its_latest_finished_step(copy):
    root = copy("run")
    for target in (root, root / "checkpoints"):
        assert only_alarm(lens("analyze", target), "non-finite")["index"] == [3, 4]
    (root / "checkpoints/150").rename(root / "checkpoints/150.orbax-checkpoint-tmp")
    run = lens("analyze", root / "checkpoints")
    assert run.code == 0 and left_out(run) == ["150.orbax-checkpoint-tmp", "50"]
    assert_identical(root, root / "checkpoints/100/items")


def test_a_folder_of_several_checkpoints_is_not_guessed_at(copy, tmp_path):
    copy("ocdbt-zarr2", "models/small")
    assert_reads(lens("analyze", tmp_path / "models"), MODEL)
    copy("ocdbt-zarr3", "models/large")
    assert_stopped(lens("analyze", tmp_path / "models"), 2, "several checkpoints")


def test_drift(copy, box, tmp_path):
    steps = copy("run") / "checkpoints"
    (steps / "200.orbax-checkpoint-tmp").mkdir()
    url = box.serve(files_in(steps)).url
    for targets in ([steps], [f"{url}/{step}" for step in (50, 100, 150)]):
        run = lens("drift", *targets, env={"NO_PROXY": "*"})
        assert run.report["drift"]["last_healthy"].endswith("/100") and len(run.report["drift"]["steps"]) == 2
        assert run.report["drift"]["steps"][0]["rel_l2"] == pytest.approx(1e-4 / 0.02, rel=0.1)
    assert_stopped(box.analyze(url + "/"), 2, "Name a step's folder")


def test_remote_files_are_asked_for_once(saves, box):
    server = box.serve(files_in(saves))
    assert_reads(box.analyze(server.url + "/ocdbt-zarr3"), MODEL)
    found = [request.path for request in server.requests if (saves / request.path[1:]).is_file()]
    absent = [request.path for request in server.requests if request.path not in found]
    # A refusal is repeated before it is believed.
    assert len(found) <= 2 * len(set(found)) and len(set(absent)) <= 9 and len(absent) <= 2 * len(set(absent))
    assert server.sent <= 1.2 * sum((saves / path[1:]).stat().st_size for path in set(found))


def test_unfinished_saves(copy):
    def check(folder):
        run = lens("analyze", folder)
        only_alarm(run, "unfinished-save")
        assert unread(run) == set() and set(run.tensors) == set(MODEL)

    check(copy("ocdbt-zarr3", "5.orbax-checkpoint-tmp-0/items"))
    for variant, name in [("deep", "manifest.ocdbt"), ("ocdbt-zarr2", "_METADATA"), ("plain-zarr3", "_METADATA")]:
        folder = copy(variant, variant)
        (folder / name).unlink()
        check(folder)

    # On an object store, a save is written under its final name.
    folder = copy("ocdbt-zarr3")
    edit_json(folder / "_CHECKPOINT_METADATA", lambda metadata: metadata.update(commit_timestamp_nsecs=None))
    check(folder)
    (folder / "commit_success.txt").touch()
    assert lens("analyze", folder).code == 0


def test_absent_chunks_and_arrays(saves, copy):
    run = lens("analyze", saves / "no-chunk")
    finding = only_alarm(run, "missing-tensor")
    assert "[64:128, 0:32]" in finding["message"] and set(finding["tensors"]) == unread(run) == {GRID}
    assert only_alarm(lens("analyze", saves / "no-array"), "missing-tensor")["tensors"] == [GRID]

    folder = copy("plain-zarr2")
    for chunk in (f"{GRID}/0.1", f"{GRID}/1.1", "params.rows.kernel/3.0"):
        (folder / chunk).unlink()
    finding = only_alarm(lens("analyze", folder, "--headers-only"), "missing-tensor")
    assert finding["tensors"] == [GRID, "params.rows.kernel"] and finding["file"].endswith("/0.1")


def test_an_unlisted_array(copy):
    folder = copy("ocdbt-zarr2")
    edit_json(folder / "_METADATA", lambda metadata: metadata["tree_metadata"].pop("('mask',)"))
    assert lens("analyze", folder).flagged("unlisted-tensor") == {"mask"}


def test_a_lost_process_and_a_cut_data_file(copy):
    folder = copy("deep")
    shutil.rmtree(folder / "ocdbt.process_1")
    run = lens("analyze", folder)
    assert GRID in only_alarm(run, "missing-shard")["tensors"]

    folder = copy("ocdbt-zarr3", "cut")
    data = largest_file(folder / "ocdbt.process_0/d")
    data.write_bytes(data.read_bytes()[:2000])
    run = lens("analyze", folder)
    finding = only_alarm(run, "truncated")
    assert (finding["file"], finding["offset"]) == (str(data), 2000)
    assert set(finding["tensors"]) == unread(run) and "step" not in unread(run)


def test_a_changed_node_loses_only_the_arrays_below_it(copy):
    folder = copy("deep")
    latest = max((folder / "d").iterdir(), key=lambda path: path.stat().st_size)
    flip(latest, latest.read_bytes().index(b"\x0c\xdb\x20\xde") + 20)
    run = lens("analyze", folder)
    finding = only_alarm(run, "checksum-mismatch")
    assert finding["file"] == str(latest) and set(finding["tensors"]) == unread(run)
    assert 0 < len(unread(run)) < len(MODEL)


def test_a_changed_shard_index(copy, box, tmp_path):
    shard = copy("plain-zarr3") / GRID / "c/1/0"
    flip(shard, shard.stat().st_size - 3)
    finding = only_alarm(lens("analyze", tmp_path / "copy"), "checksum-mismatch")
    assert (finding["tensors"], finding["offset"], finding["length"]) == ([GRID], shard.stat().st_size - 20, 20)
    finding = only_alarm(box.analyze(box.serve(files_in(tmp_path)).url + "/copy"), "malformed")
    assert finding["tensors"] == [GRID] and "CRC-32C" in finding["message"]


def test_the_checksum_of_a_zstd_frame_is_verified(copy):
    data = largest_file(copy("checked"))
    flip(data, 10_000)
    assert only_alarm(lens("analyze", data.parents[1]), "malformed")["tensors"] == ["w"]


@pytest.mark.parametrize("variant", ["plain-zarr2", "raw"])
@pytest.mark.parametrize("dtype", ["<f2", "<f8"])
def test_chunks_of_another_size_than_promised(copy, variant, dtype):
    folder = copy(variant)
    edit_json(folder / GRID / ".zarray", lambda metadata: metadata.update(dtype=dtype))
    run = lens("analyze", folder)
    assert run.code == 1 and run.flagged("malformed") | run.flagged("truncated") == unread(run) == {GRID}


def test_limits_and_paths(copy):
    folder = copy("plain-zarr2")
    edit_json(folder / GRID / ".zarray", lambda metadata: metadata.update(shape=[2**30, 2**20]))
    run = lens("analyze", folder)
    assert run.code == 2 and "limit" in run.findings("unread-tensor")[0]["message"]
    edit_json(folder / GRID / ".zarray", lambda metadata: metadata.update(shape=[2**63, 2**63]))
    assert only_alarm(lens("analyze", folder), "malformed")["tensors"] == [GRID]

    folder = copy("plain-zarr2", "leaves")
    outside = {"key_metadata": [{"key": "../copy/mask"}]}
    edit_json(folder / "_METADATA", lambda metadata: metadata["tree_metadata"]["('mask',)"].update(outside))
    assert "leads out" in lens("analyze", folder).findings("malformed")[0]["message"]


@pytest.mark.parametrize("variant", ["ocdbt-zarr2", "plain-zarr3"])
def test_no_cut_passes(copy, variant):
    folder, rng = copy(variant), random.Random(SEED)
    needed = ["_*METADATA", "manifest.ocdbt", "d/*", "params.[cg]*/zarr.json", "params.[cg]*/c/0/*"]
    for path in sorted(path for pattern in needed for path in folder.glob(pattern)):
        whole = path.read_bytes()
        for length in (0, rng.randrange(len(whole)), len(whole) - 1):
            path.write_bytes(whole[:length])
            run = lens("analyze", folder)
            assert run.code == 1 and [finding["file"] for finding in run.alarms] == [str(path)], (length, run.stdout)
        path.write_bytes(whole)


def test_changed_records_are_caught_and_resealed_ones_are_survived(copy):
    folder, rng = copy("ocdbt-zarr3"), random.Random(SEED)
    for path in (folder / "manifest.ocdbt", *(folder / "d").iterdir()):
        whole = path.read_bytes()
        for offset in rng.sample(range(len(whole)), 15):
            flip(path, offset)
            assert lens("analyze", folder).code == 1, offset
            path.write_bytes(whole)
        body = zstandard.decompress(whole[14:-4], 1 << 20)
        for _ in range(40):
            changed = bytearray(body)
            changed[rng.randrange(min(len(body), 900))] = rng.choice([0, 1, 0x7F, 0xFF])
            # A skippable frame pads the record to the length that its parent gives.
            frame = zstandard.compress(bytes(changed), 19)
            padding = len(whole) - 18 - len(frame) - 8
            if padding >= 0:
                frame += b"\x50\x2a\x4d\x18" + padding.to_bytes(4, "little") + bytes(padding)
            record = whole[:4] + (len(frame) + 18).to_bytes(8, "little") + whole[12:14] + frame
            path.write_bytes(record + google_crc32c.value(record).to_bytes(4, "little"))
            assert lens("analyze", folder).code <= 2
        path.write_bytes(whole)
