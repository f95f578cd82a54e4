"""No output destroys data, and no earlier report outlives a run that failed."""

import json
import subprocess

import pytest
import torch
from safetensors.torch import save_file
from support import LENS, save_sharded, transformer

REPORTS = ["--json", "--html", "--junit", "--csv"]
WRITERS = [*REPORTS, "--save-baseline", "--save-manifest"]
STATE = transformer(layers=2, width=32)


@pytest.fixture
def run(tmp_path):
    save_sharded(STATE, tmp_path / "model", save_file)
    (tmp_path / "model/config.json").write_text('{"num_hidden_layers": 2}')
    (tmp_path / "model/tokenizer.json").write_text('{"version": "1.0"}')
    (tmp_path / "model/sparsity_recipe.json").write_text('{"schema": 1}')
    save_file(STATE, tmp_path / "good.safetensors")
    save_file(STATE | {"lm_head.weight": STATE["lm_head.weight"] * torch.nan}, tmp_path / "nan.safetensors")
    (tmp_path / "bad.yaml").write_text("rulez: {}")
    return lambda line: subprocess.run([LENS, *line.split()], cwd=tmp_path, capture_output=True, text=True, timeout=60)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("flag", WRITERS)
def test_no_file_of_a_checkpoint_is_replaced_or_made(tmp_path, run, flag):
    (tmp_path / "soft").symlink_to("model/config.json")
    (tmp_path / "hard").hardlink_to(tmp_path / "model/tokenizer.json")
    (tmp_path / "model/generation_config.json").touch()
    before = contents(tmp_path)
    names = ["config.json", "tokenizer.json", "model.safetensors.index.json", "sparsity_recipe.json"]
    names += ["generation_config.json", "adapter_config.json", "model.safetensors"]
    for path in ["soft", "hard", *(f"model/{name}" for name in names)]:
        for target in ("model", "good.safetensors", "absent", "good.safetensors --config bad.yaml"):
            assert run(f"analyze {target} {flag} {path}").returncode == 2
    assert contents(tmp_path) == before


def test_a_table_that_lens_did_not_write(tmp_path, run):
    (tmp_path / "tables").mkdir()
    for name in ["model/vocab.txt", "model/labels.csv", "tables/plugin.csv"]:
        (tmp_path / name).write_text("id,label\n1,cat\n")
    (tmp_path / "tables/link").symlink_to("../model/labels.csv")
    before = contents(tmp_path)
    for path in ["model/vocab.txt", "model/labels.csv", "tables/link", "tables/plugin.csv --config bad.yaml"]:
        assert run(f"analyze good.safetensors --csv {path}").returncode == 2
    assert contents(tmp_path) == before
    assert run("analyze good.safetensors --csv tables/plugin.csv").returncode == 0


@pytest.mark.parametrize("flag", WRITERS)
def test_a_run_can_be_repeated(tmp_path, run, flag):
    (tmp_path / "empty").touch()
    for path in ("out", "empty", "model/lens.json", "/dev/null"):
        assert [run(f"analyze model {flag} {path}").returncode for _ in range(2)] == [0, 0]
    assert (tmp_path / "empty").read_bytes() == (tmp_path / "out").read_bytes() != b""


@pytest.mark.parametrize(
    "line",
    [
        "tree model --csv out",
        "diff model model --csv out",
        "quant model model --csv out",
        "drift good.safetensors model --csv out",
        "logits model model --tensor lm_head.weight --csv out",
        "rules --json out",
        "plugins --json out",
    ],
)
def test_every_command_knows_its_own_output(run, line):
    first, second = run(line), run(line)
    assert first.returncode == second.returncode < 2


@pytest.mark.parametrize("flag", WRITERS[:-1])
def test_a_report_does_not_replace_a_manifest(tmp_path, run, flag):
    run("analyze model --save-manifest m")
    before = contents(tmp_path)
    assert run(f"analyze model {flag} m").returncode == 2 and contents(tmp_path) == before


@pytest.mark.parametrize(
    ("line", "code"),
    [
        ("nan.safetensors", 1),
        ("nan.safetensors --fail-on never", 2),
        ("good.safetensors --include lm_head.*", 2),
        ("good.safetensors --exclude lm_head.*", 2),
        ("good.safetensors --include ** --include absent", 2),
        ("good.safetensors --config bad.yaml", 2),
        ("absent", 2),
    ],
)
def test_a_good_manifest_outlives_a_failed_or_partial_run(tmp_path, run, line, code):
    assert run("analyze good.safetensors --save-manifest m").returncode == 0
    before = contents(tmp_path)
    assert run(f"analyze {line} --save-manifest m").returncode == code and contents(tmp_path) == before


def test_a_partial_manifest_is_replaced_by_one_that_has_as_much(run):
    selections = ["--exclude lm_head.*", "--exclude lm_head.*", "--exclude model.**", ""]
    assert [run(f"analyze model {flags} --save-manifest m").returncode for flags in selections] == [0, 0, 2, 0]


@pytest.mark.parametrize(
    "line",
    [
        "analyze model --config bad.yaml",
        "analyze model --no-such-flag",
        "analyze model --baseline absent",
        "analyze model --plugin-dir absent",
        "analyze model --save-manifest model/config.json",
        "analyze",
        "analyse model",
        "diff model model --atol x",
    ],
)
def test_an_earlier_pass_is_withdrawn(tmp_path, run, line):
    outputs = "--json=r.json --html r.html --junit r.xml --csv r.csv --save-baseline accepted.json"
    assert run(f"analyze model {outputs}").returncode == 0
    accepted = (tmp_path / "accepted.json").read_text()
    failed = run(f"{line} {outputs}")
    report = json.loads((tmp_path / "r.json").read_text())
    assert failed.returncode >= 2 and report["status"] == "incomplete" and report["errors"][0] in failed.stderr
    assert '"status": "incomplete"' in (tmp_path / "r.html").read_text()
    assert 'errors="1"' in (tmp_path / "r.xml").read_text()
    assert len((tmp_path / "r.csv").read_text().splitlines()) == 1
    assert (tmp_path / "accepted.json").read_text() == accepted
    assert run(f"analyze model {outputs}").returncode == 0


def test_a_report_that_is_the_baseline_is_kept(tmp_path, run):
    run("analyze nan.safetensors --json r.json")
    before = contents(tmp_path)
    assert run("analyze nan.safetensors --baseline r.json --json ./r.json").returncode == 2
    assert run("analyze good.safetensors --include ** --include absent --save-baseline r.json").returncode == 2
    assert contents(tmp_path) == before
