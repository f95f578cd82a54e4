"""A plugin built for version 1 of the interface works in this host, and is named whenever it is at fault."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file
from support import LENS, lens

ROOT = Path(__file__).parents[2]
ABI = ROOT / "tests/abi"
CLANG = "clang-14"
CALLBACKS = re.findall(
    r"^static (?:lens_status|void) ([a-z]+_\w+)\(", "".join(c.read_text() for c in sorted(ABI.glob("*.c"))), flags=re.M
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The plugin, a config for it and a tensor of two slabs. Its exceptions are clang's, and the host's are g++'s."""
    folder = tmp_path_factory.mktemp("frozen")
    flags = ["-shared", "-fPIC", "-fexceptions", "-fvisibility=hidden", "-Wall", "-Werror", "-Wl,-z,defs"]
    sources = [*ABI.glob("*.c"), ABI / "faults.cpp"]
    subprocess.run([CLANG, *flags, *sources, "-lstdc++", "-pthread", "-o", folder / "frozen.so"], check=True)
    (folder / "rules.yaml").write_text("{analyzers: {moment: {scale: 2}}, dot: {factor: 10}}")
    save_file({"long": np.ones(2**21 + 1, np.uint8)}, folder / "long.safetensors")
    return folder


def options(folder):
    return ["--plugin-dir", folder, "--config", folder / "rules.yaml"]


def plain(*args, **env):
    return subprocess.run([LENS, *args], capture_output=True, text=True, env=os.environ | env, timeout=60)


@pytest.mark.parametrize("target", ["frozen://model", "frozen://folder"])
def test_it_reads_and_measures(folder, target):
    run = lens("analyze", target, "--verify-sha256", *options(folder))
    assert run.code == 0, run.stdout + run.stderr
    values = {
        "strided": [1, 3, 5, 2, 4, 6],
        "located": [7, 8],
        "compressed": [9, 10],
        "encoded": [0.5, 1, 1.5, 2],
        "codes": [5, 6, 7, 8],
        "computed": [20, 21],
    }
    moments = {name: 2 * np.dot(row, np.arange(len(row)) + 1) for name, row in values.items()}
    assert {name: run.tensors[name]["metrics"]["moment"] for name in values} == moments
    assert run.checkpoint["global"]["total_moment"] == sum(moments.values())
    assert run.checkpoint["coverage"]["sha256_verified"] == ["frozen://model"]
    assert (run.tensors["strided"]["component"], run.tensors["encoded"]["dtype"]) == ("router", "HALVES")
    assert run.flagged("heavy") == {"strided"}
    (marked,) = run.findings("marked")
    assert (marked["message"], marked["index"], marked["offset"], marked["length"]) == ("gate", [0, 1], 12, 4)


def test_it_merges_slabs(folder):
    run = lens("analyze", folder / "long.safetensors", *options(folder))
    assert run.tensors["long"]["metrics"]["moment"] == (2**21 + 1) * (2**21 + 2)


def test_its_command_compares_and_reports(folder, tmp_path):
    done = plain("dot", "frozen://model", *options(folder), "--json", tmp_path / "json", "--csv", tmp_path / "csv")
    assert done.returncode == 0 and re.search(r"multiplied.*scheme +doubled", done.stdout, flags=re.S), done
    assert json.loads((tmp_path / "json").read_text())["dot"] == 10 * np.dot([10, 12, 14, 16], [1, 3, 5, 2])
    assert (tmp_path / "csv").read_text().split() == ["doubled,4"]


def assert_blamed(done, *words):
    assert done.returncode == 3 and all(word in done.stderr for word in words), done


ELSEWHERE = ["lens_plugin_entry", "static_constructor", "static_destructor", "own_thread", "unknown_type"]


@pytest.mark.parametrize("place", CALLBACKS + ELSEWHERE)
def test_an_exception_names_the_plugin(folder, tmp_path, place):
    if place.startswith(("command", "pair", "weight")):
        command = ["dot", "frozen://model", "--json", tmp_path / "json", "--csv", tmp_path / "csv"]
    elif place == "analyzer_merge":
        command = ["analyze", folder / "long.safetensors"]
    else:
        command = ["analyze", "frozen://folder", "--verify-sha256"]
    cause = "an exception of unknown type" if place == "unknown_type" else f"asked to throw in {place}"
    assert_blamed(plain(*command, *options(folder), FAULT_AT=place), "frozen.so", cause)


RELEASED_HOST = r"""
#include <lens/plugin.h>
#include <stdio.h>

static void note(lens_str text) { printf("%.*s", (int)text.size, text.data); }

int main(void) {
  const lens_host host = {LENS_ABI_VERSION, sizeof host, "0.1.0", note, NULL};
  return lens_plugin_entry(&host) == NULL ? 3 : 0;
}
"""


def test_a_plugin_of_today_refuses_an_earlier_host(tmp_path):
    (plugin,) = Path(LENS).resolve().parents[1].glob("lib/lens/plugins/**/gguf.so")
    build = [CLANG, f"-I{ABI / 'v1'}", plugin, "-Wl,--allow-shlib-undefined", "-xc", "-", "-o", tmp_path / "host"]
    subprocess.run(build, input=RELEASED_HOST, text=True, check=True)
    done = subprocess.run([tmp_path / "host"], capture_output=True, text=True)
    assert done.returncode == 3 and "'gguf' was built for a later lens than this one, 0.1.0. Upgrade" in done.stdout


def test_a_plugin_that_cannot_load_is_named(folder, tmp_path):
    assert_blamed(plain("plugins", "--plugin-dir", folder, PLUGIN_ABI="2"), "frozen.so", "version 2")

    library = tmp_path / "second.so"
    shutil.copy(folder / "frozen.so", library)
    assert_blamed(plain("plugins", "--plugin-dir", folder, "--plugin-dir", tmp_path), "frozen.so", "second.so", " id ")

    for source, missing in {
        "int other;": "lens_plugin_entry",
        "void* absent(void); void* lens_plugin_entry(void* host) { return absent(); }": "absent",
    }.items():
        subprocess.run([CLANG, "-shared", "-fPIC", "-xc", "-", "-o", library], input=source, text=True, check=True)
        assert_blamed(plain("plugins", "--plugin-dir", tmp_path), "second.so", missing)


def interface(include, scratch):
    """All that a compiled plugin depends on, as the compiler sees it. Also gives each struct's fields."""

    def clang(*flags):
        return subprocess.check_output([CLANG, "-xc", f"-I{include}", *flags], text=True)

    header = include / "lens/plugin.h"
    facts = dict(re.findall(r"#define (LENS_\w+) (.+)", clang("-E", "-dM", header)))
    structs, numbers = {}, []
    for node in json.loads(clang("-fsyntax-only", "-Xclang", "-ast-dump=json", header))["inner"]:
        name, inner = node.get("name", ""), node.get("inner", [])
        if node["kind"] == "EnumDecl":
            numbers += [constant["name"] for constant in inner if constant["kind"] == "EnumConstantDecl"]
        elif name.startswith("lens_") and node["kind"] != "RecordDecl":
            facts[name] = node["type"]["qualType"]
        elif name.startswith("lens_") and inner:
            fields = {field["name"]: field["type"]["qualType"] for field in inner if field["kind"] == "FieldDecl"}
            structs[name] = list(fields)
            facts |= {f"{name}.{field}": spelling for field, spelling in fields.items()}
            numbers += [f"sizeof({name})", *(f"offsetof({name}, {field})" for field in fields)]
    prints = "".join(f'printf("%lld\\n", (long long){number});' for number in numbers)
    (scratch / "print.c").write_text(f"#include <stdio.h>\n#include <lens/plugin.h>\nint main(void) {{{prints}}}")
    clang(scratch / "print.c", "-o", scratch / "print")
    facts |= zip(numbers, map(int, subprocess.check_output(scratch / "print").split()), strict=True)
    return facts, structs


@pytest.fixture(scope="module")
def breaks(tmp_path_factory):
    scratch = tmp_path_factory.mktemp("layout")
    old, old_structs = interface(ABI / "v1", scratch)

    def breaks_in(include):
        new, new_structs = interface(include, scratch)
        may_grow = {f"sizeof({name})" for name, fields in old_structs.items() if "struct_size" in fields}
        changed = {fact for fact in old.keys() - may_grow if new.get(fact) != old[fact]}
        # A field in what was padding lies within an old `struct_size`, so it would be read from an old plugin.
        return changed | {
            f"{name}.{field}"
            for name, fields in old_structs.items()
            for field in new_structs.get(name, [])
            if field not in fields and new[f"offsetof({name}, {field})"] < old[f"sizeof({name})"]
        }

    return breaks_in


def test_the_headers_have_only_grown(breaks):
    assert breaks(ROOT / "sdk/include") == set()


def test_each_kind_of_break_is_noticed(breaks, tmp_path):
    edits = [
        ("base.h", "LENS_BF16 = 11", "LENS_BF16 = 22", "LENS_BF16"),
        ("digest.h", "lens.digest/1", "lens.digest/2", "LENS_EXT_DIGEST"),
        ("base.h", "typedef int32_t lens_status", "typedef uint32_t lens_status", "lens_status"),
        ("digest.h", "void* state, lens_str bytes", "lens_str bytes, void* state", "lens_digest.update"),
        ("scheme.h", "  lens_str scheme;", "  void* added;\n  lens_str scheme;", "offsetof(lens_weight, scheme)"),
        ("format.h", "} lens_layout;", "uint32_t added; } lens_layout;", "lens_layout.added"),
        ("transport.h", "} lens_entry_sink;", "void* added; } lens_entry_sink;", "sizeof(lens_entry_sink)"),
    ]
    shutil.copytree(ABI / "v1", tmp_path / "include")
    for file, before, after, _ in edits:
        header = tmp_path / "include/lens/abi" / file
        header.write_text(header.read_text().replace(before, after))
    assert breaks(tmp_path / "include") >= {fact for *_, fact in edits}
