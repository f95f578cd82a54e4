"""Single safetensors files, against the real library as writer and as judge."""

import json
import random
import struct
from concurrent.futures import ThreadPoolExecutor

import pytest
import safetensors
import torch
from safetensors.torch import save, save_file
from support import SEED, assert_reads, lens, noise

ENTRY = '"dtype":"U8","shape":[2],"data_offsets":[0,2]'


def file_of(header, data=b"\1\2"):
    return struct.pack("<Q", len(header.encode())) + header.encode() + data


def library_accepts(content):
    try:
        safetensors.deserialize(content)
    except safetensors.SafetensorError:
        return False
    return True


def analyze_each(folder, contents):
    def analyze(number):
        path = folder / f"{number}.safetensors"
        path.write_bytes(contents[number])
        return lens("analyze", path, timeout=20)

    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(analyze, range(len(contents))))


def assert_agrees_with_library(folder, contents):
    for content, run in zip(contents, analyze_each(folder, contents), strict=True):
        assert run.code in (0, 1, 2) and run.report, (content, run.stderr)
        damage = [finding for rule in ("malformed", "truncated") for finding in run.findings(rule)]
        if library_accepts(content):
            assert not damage, content
            assert {name: tensor["shape"] for name, tensor in run.tensors.items()} == {
                name: tensor["shape"] for name, tensor in safetensors.deserialize(content)
            }, content
        else:
            assert run.code != 0 and (damage or run.findings("unread-tensor")), content


def small_file():
    return save({"a": noise(3, 5), "b": noise(7).half(), "c": torch.arange(4)}, metadata={"format": "pt"})


def test_rarer_dtypes(tmp_path):
    dtypes = {"F8_E4M3FNUZ": torch.float8_e4m3fnuz, "F8_E5M2FNUZ": torch.float8_e5m2fnuz}
    dtypes |= {"F8_E8M0": torch.float8_e8m0fnu, "U16": torch.uint16, "U32": torch.uint32, "U64": torch.uint64}
    state = {name: (noise(40, 9, std=20).abs() + 1).to(dtype) for name, dtype in dtypes.items()}
    save_file(state, tmp_path / "m.safetensors")
    run = lens("analyze", tmp_path / "m.safetensors")
    assert_reads(run, state)
    assert all(tensor["dtype"] == name for name, tensor in run.tensors.items())


def test_f4_and_complex(tmp_path):
    packed = torch.randint(256, (5, 7), dtype=torch.uint8, generator=torch.Generator().manual_seed(SEED))
    save_file({"w": packed.view(torch.float4_e2m1fn_x2)}, tmp_path / "f4.safetensors")
    magnitudes = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])
    codes = torch.stack([packed & 15, packed >> 4], dim=-1).reshape(5, 14).long()
    assert_reads(lens("analyze", tmp_path / "f4.safetensors"), {"w": torch.cat([magnitudes, -magnitudes])[codes]})
    save_file({"z": torch.complex(noise(6), noise(6, seed=1))}, tmp_path / "c.safetensors")
    run = lens("analyze", tmp_path / "c.safetensors")
    assert (run.code, run.tensors["z"]["dtype"]) == (0, "C64")


@pytest.mark.parametrize("dtype", ["F6_E2M3", "F6_E3M2", "U6"])
def test_undecodable_dtype_is_neither_passed_nor_damage(tmp_path, dtype):
    header = f'{{"a":{{{ENTRY}}},"b":{{"dtype":"{dtype}","shape":[4],"data_offsets":[2,5]}}}}'
    run, cut = analyze_each(tmp_path, [file_of(header, b"12345"), file_of(header, b"1234")])
    assert (cut.code, cut.flagged("truncated")) == (1, {"b"})
    assert (run.code, run.flagged("unread-tensor"), run.findings("malformed")) == (2, {"b"}, [])
    assert run.tensors["a"]["metrics"]["max"] == ord("2")


def test_corners_of_the_header(tmp_path):
    sound = f'"a":{{{ENTRY}}}'
    members = [
        '"a":["U8",[2],[0,2]]',
        '"a":["U8",[2],[0,2],1]',
        '"a":{"dtype":{"U8":null},"shape":[2],"data_offsets":[0,2]}',
        '"a":{"dtype":"U8","shape":[2],"data_offsets":[-0,2]}',
        f'"a":{{{ENTRY},"dtype":"U8"}}',
        f'"a":1,{sound}',
        f'"a":{{"dtype":"U8","shape":[9],"data_offsets":[0,2]}},{sound}',
        f'{sound},"b":{{{ENTRY}}}',
        f'"__metadata__":{{}},"__metadata__":{{}},{sound}',
    ]
    members += [f'"__metadata__":{value},{sound}' for value in ("null", "[]", "1", '{"k":1}', '{"k":"1","k":"2"}')]
    extras = ["1e999", '"\\ud800"', "NaN", '{"dtype":1}', "[" * 125 + "]" * 125, "[" * 126 + "]" * 126]
    members += [f'"a":{{{ENTRY},"extra":{value}}}' for value in extras]
    headers = [f"{{{member}}}" for member in members] + ["[]", "{}"]
    headers += [f"{before}{{{sound}}}{after}" for before in ("", " \n", "\ufeff") for after in ("", "\t ", "\0", "x")]
    assert_agrees_with_library(tmp_path, [file_of(header) for header in headers])


def test_random_entries(tmp_path):
    rng, contents = random.Random(SEED), []
    for _ in range(100):
        header, end = {}, 0
        for name in rng.sample("abcdef", 3):
            dtype, bits = rng.choice([("U8", 8), ("I32", 32), ("BF16", 16), ("F4", 4), ("F6_E2M3", 6), ("C64", 64)])
            rows, columns = rng.randrange(4), rng.choice([3, 4, 4, 8])
            begin = end + rng.choice([0] * 20 + [-1, 1])
            end = begin + rows * columns * bits // 8 + rng.choice([0] * 20 + [-1, 1])
            header[name] = {"dtype": dtype, "shape": [rows, columns], "data_offsets": [begin, end]}
        contents.append(file_of(json.dumps(header, sort_keys=True), b"\1" * (end + rng.choice([0] * 10 + [-1, 1]))))
    assert 20 < sum(map(library_accepts, contents)) < 80
    assert_agrees_with_library(tmp_path, contents)


def test_changed_bytes(tmp_path):
    rng, whole, contents = random.Random(SEED), small_file(), []
    for at in [*range(10), *rng.sample(range(len(whole)), 120)]:
        byte = rng.choice([rng.randrange(256), rng.choice(b'0123456789",:{}[] ')])
        contents.append(whole[:at] + bytes([byte]) + whole[at + 1 :])
    assert_agrees_with_library(tmp_path, contents)


def test_every_cut_is_truncated(tmp_path):
    whole = small_file()
    sizes = [*range(1, 12), *random.Random(SEED).sample(range(12, len(whole)), 60)]
    for size, run in zip(sizes, analyze_each(tmp_path, [whole[:size] for size in sizes]), strict=True):
        assert (run.code, [finding["rule"] for finding in run.alarms]) == (1, ["truncated"]), size


@pytest.mark.parametrize("at", [5, 8, 30])
def test_damaged_file_is_recognised_without_its_name(tmp_path, at):
    whole = small_file()
    (tmp_path / "blob").write_bytes(whole[:at] + b"\xff" + whole[at + 1 :])
    run = lens("analyze", tmp_path / "blob")
    assert (run.code, run.checkpoint["format"], len(run.findings("malformed"))) == (1, "safetensors", 1)


def test_metadata_is_shown_without_secrets(tmp_path):
    metadata = {"note": 'second "run"', "hub_token": "swordfish", "args": "--password swordfish", "big": "x " * 9999}
    save_file({"w": noise(9, 9)}, tmp_path / "m.safetensors", metadata)
    run = lens("analyze", tmp_path / "m.safetensors")
    assert r"second \"run\"" in run.stdout and "swordfish" not in run.stdout and "x x" not in run.stdout
