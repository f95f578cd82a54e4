"""Checkpoints inside tar, gzip and ZIP are judged as their unpacked folders are."""

import gzip
import io
import json
import pickle
import random
import shutil
import subprocess
import tarfile
import zipfile

import numpy as np
import pytest
import torch
from arrays import analyze_bytes, flipped, left_out, rules
from builders import as_gptq, folder_with
from safetensors.torch import save, save_file
from servers import files_in
from support import assert_reads, lens, noise, safetensors_layout, save_sharded, transformer
from writers import WRITERS

STATE = transformer(layers=2, width=64)
SMALL = {"weight": noise(40, 30)}
KINDS = ["tar", "gnu", "gzip", "stored", "deflated"]
ANY_KIND = pytest.mark.parametrize("kind", KINDS)


def entry(name, content=b"", **fields):
    info = tarfile.TarInfo(name)
    info.size = len(content)
    for key, value in fields.items():
        setattr(info, key, value)
    return info, io.BytesIO(content)


def tar_of(*entries, **options):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", **options) as archive:
        for info, content in entries:
            archive.addfile(info, content)
    return buffer.getvalue()


def packed(kind, files):
    if kind == "gzip":
        return gzip.compress(packed("tar", files), 1)
    if kind in ("tar", "gnu"):
        form = tarfile.GNU_FORMAT if kind == "gnu" else tarfile.PAX_FORMAT
        return tar_of(*(entry(*file) for file in files.items()), format=form)
    buffer = io.BytesIO()
    methods = {"stored": zipfile.ZIP_STORED, "deflated": zipfile.ZIP_DEFLATED, "bzip2": zipfile.ZIP_BZIP2}
    with zipfile.ZipFile(buffer, "w", methods[kind], compresslevel=1) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def files_of(folder, top=""):
    return {top + str(p.relative_to(folder)): p.read_bytes() for p in sorted(folder.rglob("*")) if p.is_file()}


def pth(value):
    buffer = io.BytesIO()
    torch.save(value, buffer)
    return buffer.getvalue()


def verdict(run, root):
    findings = [
        (f["rule"], f["tensors"], (f["file"] or "").removeprefix(str(root)), f["offset"])
        for f in run.report["findings"]
    ]
    return run.code, findings, {name: tensor.get("hash") for name, tensor in run.tensors.items()}


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "model"
    save_sharded(STATE, folder, save_file)
    (folder / "config.json").write_text(json.dumps({"model_type": "llama", "hidden_size": 64}))
    torch.save(STATE, folder / "pytorch_model.bin")
    return folder


@ANY_KIND
@pytest.mark.parametrize("top", ["", "./", "é/" + "long" * 40 + "/"], ids=["bare", "dot", "deep"])
def test_a_model_folder(tmp_path, folder, kind, top):
    files = files_of(folder, top) | {"__MACOSX/._config.json": b"\0\5\26\7", ".DS_Store": b"\0\0\0\1"}
    run = analyze_bytes(tmp_path / "model.nemo", packed(kind, files))
    assert_reads(run, STATE)
    assert run.code == lens("analyze", folder).code
    assert run.checkpoint["size_bytes"] == (tmp_path / "model.nemo").stat().st_size
    assert "pytorch_model.bin" in left_out(run)
    compared = lens("diff", folder, tmp_path / "model.nemo").report["comparison"]["tensors"]
    assert [tensor["status"] for tensor in compared] == ["identical"] * len(STATE)


def plant_nan(folder):
    shard = folder / "model-00002-of-00003.safetensors"
    at = next(iter(safetensors_layout(shard).values()))["begin"] + 40
    shard.write_bytes(shard.read_bytes()[:at] + b"\xff" * 4 + shard.read_bytes()[at + 4 :])


FAULTS = {
    "non-finite": plant_nan,
    "missing-shard": lambda folder: (folder / "model-00002-of-00003.safetensors").unlink(),
    "config-mismatch": lambda folder: (folder / "config.json").write_text('{"model_type": "llama", "hidden_size": 96}'),
    "malformed": lambda folder: (folder / "config.json").write_text("{,}"),
}


@pytest.mark.parametrize("kind", ["tar", "stored"])
@pytest.mark.parametrize("rule", FAULTS)
def test_faults_and_their_places_are_those_of_the_folder(tmp_path, folder, kind, rule):
    FAULTS[rule](folder)
    run = analyze_bytes(tmp_path / "packed", packed(kind, files_of(folder)))
    assert rule in rules(run)
    assert verdict(run, tmp_path / "packed") == verdict(lens("analyze", folder), folder)


@pytest.mark.parametrize("kind", ["tar", "gzip", "deflated"])
@pytest.mark.parametrize("name", ["dcp", "m.pth", "deflated.npz", "gzip.h5", "zlib.joblib", "split-gguf"])
def test_other_formats_inside(tmp_path, kind, name):
    (tmp_path / "in").mkdir()
    WRITERS[name]({key: tensor.numpy() for key, tensor in STATE.items()}, tmp_path / "in" / name)
    run = analyze_bytes(tmp_path / "packed", packed(kind, files_of(tmp_path / "in")))
    assert (run.code, run.alarms) == (0, [])
    assert_reads(run, STATE)


@pytest.mark.parametrize("options", [["--format=gnu"], ["--format=posix", "-z"], ["--format=ustar"]], ids=str)
def test_the_tar_program(tmp_path, folder, options):
    (folder / "config.json").unlink()
    subprocess.run(["tar", *options, "-cf", "out", "model"], cwd=tmp_path, check=True)
    run = lens("analyze", tmp_path / "out")
    assert (run.code, run.alarms) == (0, [])
    assert_reads(run, STATE)


@pytest.mark.parametrize(
    ("top", "writers"),
    [
        ("", {"mean.npy": lambda arrays, path: np.save(path, arrays["weight"][0]), "model.pt": WRITERS["m.pth"]}),
        ("", {"model.weights.h5": WRITERS["m.h5"], "z.pkl": lambda _, path: WRITERS["m.pkl"]({}, path)}),
        ("top/", {"data.pkl": lambda _, path: WRITERS["m.pkl"]({}, path), "model.pt": WRITERS["m.pth"]}),
    ],
    ids=["npz", "keras", "torch"],
)
def test_a_zipped_folder_that_resembles_another_format(tmp_path, top, writers):
    (folder := tmp_path / "in").mkdir()
    for name, write in writers.items():
        write({"weight": SMALL["weight"].numpy()}, folder / name)
    run = analyze_bytes(tmp_path / "m.zip", packed("deflated", files_of(folder, top)))
    assert run.code == 0 and verdict(run, tmp_path / "m.zip" / top) == verdict(lens("analyze", folder), folder)


@pytest.mark.parametrize("top", [".", "m", "GGUF", "PK", "(dp0", "BZh"])
def test_a_first_name_that_reads_as_a_signature(tmp_path, top):
    entries = entry(top, type=tarfile.DIRTYPE), entry(f"{top}/model.safetensors", save(SMALL))
    assert_reads(analyze_bytes(tmp_path / "m.tar", tar_of(*entries, format=tarfile.GNU_FORMAT)), SMALL)


@pytest.mark.parametrize(("layout", "is_decoded"), [("gptq", True), ("other", False)])
def test_a_scheme_reads_the_config_beside_its_weights(tmp_path, layout, is_decoded):
    settings = {"quant_method": "gptq", "bits": 4, "group_size": 128, "checkpoint_format": layout}
    folder = folder_with(tmp_path / "in", as_gptq(transformer(layers=1)), {"quantization_config": settings})
    run = analyze_bytes(tmp_path / "m.tar", packed("tar", files_of(folder, "top/")))
    assert bool(run.findings("undecoded-scheme")) != is_decoded


def test_stable_baselines3(tmp_path):
    policy = torch.nn.Linear(30, 40)
    optimizer = torch.optim.Adam(policy.parameters())
    policy(noise(8, 30)).square().sum().backward()
    optimizer.step()
    states = {"pytorch_variables": {}, "policy": policy.state_dict(), "policy.optimizer": optimizer.state_dict()}
    with zipfile.ZipFile(tmp_path / "ppo.zip", "w") as archive:
        archive.writestr("data", '{"gamma": 0.99}')
        for name, state in states.items():
            with archive.open(name + ".pth", "w", force_zip64=True) as file:
                torch.save(state, file)
        archive.writestr("_stable_baselines3_version", "2.9.0")
    run = lens("analyze", tmp_path / "ppo.zip")
    assert (run.code, run.alarms, run.checkpoint["parameter_count"]) == (0, [], 31 * 40)
    assert {"weight", "policy.optimizer.state.0.exp_avg"} <= set(run.tensors)


def test_one_gzipped_file_of_several_streams(tmp_path):
    data = pth(STATE)
    run = analyze_bytes(tmp_path / "model.pt.gz", gzip.compress(data[:1000]) + gzip.compress(data[1000:], 1) + bytes(9))
    assert run.code == 0
    assert_reads(run, STATE)
    assert lens("analyze", tmp_path / "model.pt.gz", "--format", "archive").code == 0


@pytest.mark.parametrize("name", ["model.tar", "model.zip", "model.tar.gz"])
def test_a_torch_file_under_an_archives_name(tmp_path, name):
    run = analyze_bytes(tmp_path / name, pth(SMALL))
    assert (run.code, run.checkpoint["format"]) == (0, "pytorch")


@ANY_KIND
def test_a_cut_archive(tmp_path, kind):
    data = packed(kind, {"model.safetensors": save(STATE), "notes.txt": random.Random(0).randbytes(20_000)})
    for size in [600, len(data) // 2, len(data) - 15_000]:
        run = analyze_bytes(tmp_path / "packed", data[:size])
        assert run.code == 1 and set(rules(run)) == {"truncated"}, size
    assert_reads(run, STATE)


def test_a_tar_that_ends_or_has_a_hole_between_two_members(tmp_path):
    data = packed("gnu", {"model.safetensors": save(SMALL), "head.safetensors": save(SMALL)})
    second = data.index(b"head.safetensors")
    assert rules(analyze_bytes(tmp_path / "m.tar", data[:second])) == ["truncated"]
    assert rules(analyze_bytes(tmp_path / "m.tar", data[:second] + bytes(1024) + data[second + 1024 :])) == [
        "malformed"
    ]
    run = analyze_bytes(tmp_path / "m.tar", flipped(data, second + 1))
    assert [(f["rule"], f["offset"]) for f in run.alarms] == [("malformed", second)]
    assert_reads(run, SMALL)


@pytest.mark.parametrize("victim", ["model.safetensors", "README.md"])
def test_a_zip_members_crc(tmp_path, victim):
    files = {"model.safetensors": save(SMALL), "README.md": b"A model of some kind"}
    data = packed("stored", files)
    run = analyze_bytes(tmp_path / "m.zip", flipped(data, data.index(files[victim]) + len(files[victim]) - 4))
    assert [(f["rule"], f["file"]) for f in run.alarms] == [("checksum-mismatch", f"{tmp_path}/m.zip/{victim}")]


def test_the_gzip_crc(tmp_path):
    data = gzip.compress(packed("tar", {"model.safetensors": save(SMALL)}), 0)
    run = analyze_bytes(tmp_path / "m.tar.gz", flipped(data, data.index(save(SMALL)[-400:])))
    assert (rules(run), set(run.tensors)) == (["checksum-mismatch"], {"weight"})


@pytest.mark.parametrize("kind", ["tar", "stored"])
@pytest.mark.parametrize("name", ["../evil.py", "a/../../evil.py", "/etc/evil.py"])
def test_a_name_that_leaves_the_folder(tmp_path, kind, name):
    run = analyze_bytes(tmp_path / "packed", packed(kind, {"model.safetensors": save(SMALL), name: b"pass"}))
    assert rules(run) == ["malformed"] and name in run.alarms[0]["message"]


def test_the_last_member_of_a_name_counts(tmp_path):
    good, bad = save(SMALL), save({"weight": SMALL["weight"] / 0})
    for order, code in [((bad, good), 0), ((good, bad), 1)]:
        run = analyze_bytes(tmp_path / "m.tar", tar_of(*(entry("model.safetensors", content) for content in order)))
        assert (run.code, left_out(run)) == (code, {"model.safetensors"})


@pytest.mark.parametrize(
    ("kind", "target", "code"),
    [
        (tarfile.SYMTYPE, "../.blobs/a", 0),
        (tarfile.LNKTYPE, ".blobs/a", 0),
        (tarfile.SYMTYPE, "../../outside.safetensors", 2),
        (tarfile.SYMTYPE, "model.safetensors", 2),
        (tarfile.SYMTYPE, "../.blobs", 2),
        (tarfile.FIFOTYPE, "", 2),
    ],
)
def test_links(tmp_path, kind, target, code):
    save_file(SMALL, tmp_path / "outside.safetensors")
    link = entry("m/model.safetensors", type=kind, linkname=target)
    data = tar_of(entry(".blobs/a", save(SMALL)), link, entry("m/README.md", b"A model"))
    run = analyze_bytes(tmp_path / "m.tar", data)
    assert run.code == code
    if code == 0:
        assert_reads(run, SMALL)
    else:
        assert "m.tar/m/model.safetensors" in run.stderr


def test_a_link_in_a_zip(tmp_path):
    with zipfile.ZipFile(tmp_path / "m.zip", "w") as archive:
        archive.writestr(".blob", save(SMALL))
        link = zipfile.ZipInfo("model.safetensors")
        link.external_attr = 0o120777 << 16
        archive.writestr(link, ".blob")
    assert_reads(lens("analyze", tmp_path / "m.zip"), SMALL)


@pytest.mark.parametrize("form", ["gnu", "posix"])
def test_a_sparse_member(tmp_path, form):
    save_file(SMALL, tmp_path / "model.safetensors")
    with open(tmp_path / "head.weights", "wb") as file:
        file.truncate(1 << 20)
    command = ["tar", f"--format={form}", "--sparse", "-cf", "m.tar", "head.weights", "model.safetensors"]
    subprocess.run(command, cwd=tmp_path, check=True)
    run = lens("analyze", tmp_path / "m.tar")
    assert run.code == 2 and "head.weights is stored as a sparse file" in run.stderr
    assert_reads(run, SMALL)


def test_zip_members_that_cannot_be_decoded(tmp_path):
    files = {"model.safetensors": save(SMALL)}
    data = packed("stored", files)
    for content, words in [(flipped(data, data.index(b"PK\1\2") + 8), "encrypted"), (packed("bzip2", files), "method")]:
        run = analyze_bytes(tmp_path / "m.zip", content)
        assert run.code == 2 and words in run.stderr


@ANY_KIND
@pytest.mark.parametrize("files", [{"a.py": b"pass", "b/c.py": b"pass"}, {"log.txt": b"done"}, {"__init__.py": b""}])
def test_no_checkpoint(tmp_path, kind, files):
    run = analyze_bytes(tmp_path / "code", packed(kind, files))
    assert run.code == 2 and "checkpoint" in run.stderr


def test_archives_in_archives(tmp_path):
    data = save(SMALL)
    for depth in range(1, 13):
        data = packed(KINDS[depth % len(KINDS)], {"inner": data})
        if depth == 4:
            assert_reads(analyze_bytes(tmp_path / "nested", data), SMALL)
    run = analyze_bytes(tmp_path / "nested", data)
    assert run.code == 2 and "limit" in run.stderr


def test_an_expansion_bomb(tmp_path):
    run = analyze_bytes(tmp_path / "bomb.gz.gz", gzip.compress(gzip.compress(bytes(16 << 20)) * 10_000, 1))
    assert run.code == 2 and "unpacks to more than the limit" in run.stderr


def test_archives_in_a_folder_are_not_opened(tmp_path):
    save_file(SMALL, tmp_path / "model.safetensors")
    broken = {"model.safetensors": save({"weight": SMALL["weight"] / 0})}
    for name, kind in [("logs.zip", "stored"), ("code.tar.gz", "gzip"), ("old.tar", "tar"), ("model.nemo", "tar")]:
        (tmp_path / name).write_bytes(packed(kind, broken)[:-2000])
    run = lens("analyze", tmp_path)
    assert (run.code, run.alarms) == (0, [])
    assert_reads(run, SMALL)


@pytest.mark.parametrize(
    ("name", "beside"),
    [("agent.zip", "vecnormalize.pkl"), ("encoder.pt.gz", "model.pth"), ("model.tar.gz", "README.md")],
)
def test_packed_weights_in_a_folder_do_not_pass_unread(tmp_path, name, beside):
    broken = pth({"weight": SMALL["weight"] / 0})
    content = packed("stored" if name.endswith("zip") else "gzip", {"policy.pth": broken})
    (tmp_path / name).write_bytes(gzip.compress(broken) if ".pt." in name else content)
    (tmp_path / beside).write_bytes(pickle.dumps({"mean": np.ones(9)}) if beside.endswith("pkl") else pth(SMALL))
    (tmp_path / "logs.zip").write_bytes(packed("stored", {"train.log": b"loss 1"}))
    run = lens("analyze", tmp_path)
    assert run.code == 2 and name in run.stderr and "logs.zip" not in run.stderr
    found = lens("analyze", tmp_path, "--recursive").findings("non-finite")
    assert [finding["checkpoint"] for finding in found] == [str(tmp_path / name)]


def test_no_loader_unpacks_its_weights(tmp_path):
    (tmp_path / "pytorch_model.bin").write_bytes(gzip.compress(pth(SMALL)))
    run = lens("analyze", tmp_path)
    assert run.code == 2 and "is an archive" in run.stderr


def test_a_member_does_not_stand_for_its_namesake_beside_the_archive(tmp_path):
    (tmp_path / "a.nemo").write_bytes(packed("tar", {"b.nemo": b"", "z.pt": pth(SMALL)}))
    (tmp_path / "b.nemo").write_bytes(packed("tar", {"README.md": b"A model", "a.pt": pth(SMALL), "c.nemo": b""}))
    (tmp_path / "c.nemo").write_bytes(packed("tar", {"a.pt": pth({"weight": SMALL["weight"] / 0})}))
    run = lens("analyze", "--recursive", tmp_path)
    assert (run.code, len(run.report["checkpoints"])) == (1, 3)


def test_streams_are_read_in_any_order_without_a_temporary_file(tmp_path):
    state = {f"w{i}": noise(512, 1024, seed=i) for i in range(12)}
    backwards = dict(reversed(state.items()))
    (tmp_path / "a.pt.gz").write_bytes(gzip.compress(pth(state), 0))
    (tmp_path / "b.tar.gz").write_bytes(gzip.compress(packed("tar", {"b.pt": pth(backwards)}), 0))
    run = lens("diff", tmp_path / "a.pt.gz", tmp_path / "b.tar.gz", env={"TMPDIR": str(tmp_path / "absent")})
    assert run.code == 0
    assert [tensor["status"] for tensor in run.report["comparison"]["tensors"]] == ["identical"] * len(state)


@pytest.mark.parametrize("kind", ["tar", "gzip", "stored"])
def test_a_seal(tmp_path, kind):
    path = tmp_path / "packed"
    files = {"model.safetensors": save(STATE), "README.md": b"A model"}
    assert analyze_bytes(path, packed(kind, files), "--seal").code == 0
    assert lens("analyze", path).code == 0
    for name, at in [("model.safetensors", 500_000), ("README.md", 0)]:
        changed = files | {name: flipped(files[name], at)}
        assert "checksum-mismatch" in rules(analyze_bytes(path, packed(kind, changed)))


@pytest.mark.parametrize(("kind", "passes"), [("tar", 1), ("gzip", 2), ("stored", 2), ("deflated", 2)])
def test_over_http(box, tmp_path, folder, kind, passes):
    for name in ["config.json", "pytorch_model.bin"]:
        (folder / name).unlink()
    data = packed(kind, files_of(folder))
    shutil.rmtree(folder)
    (tmp_path / "packed").write_bytes(data)
    server = box.serve(files_in(tmp_path))
    run = box.analyze(f"{server.url}/packed")
    assert (run.code, run.alarms) == (0, [])
    assert_reads(run, STATE)
    assert server.sent < (passes + 0.2) * len(data)
