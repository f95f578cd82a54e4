"""The JSON Schemas agree with what lens writes and accepts."""

import json
import re
from pathlib import Path

import pytest
import torch
import yaml
from jsonschema import Draft202012Validator
from safetensors.torch import save_file
from support import lens, noise, transformer

ROOT = Path(__file__).parents[2]
REPORT, CONFIG = (json.loads((ROOT / f"share/schemas/{n}.schema.json").read_text()) for n in ("report", "config"))
LAYER = "model.layers.1."


def closed(schema):
    """Users' validators must allow new keys. This one does not, so that none goes undescribed."""
    if not isinstance(schema, dict):
        return schema
    inner = {key: value if key == "if" else closed(value) for key, value in schema.items()}
    return inner | ({"additionalProperties": False} if "properties" in schema else {})


def problems(schema, document):
    return [f"{error.json_path}: {error.message[:200]}" for error in Draft202012Validator(schema).iter_errors(document)]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("schemas")
    base = transformer(width=32, layers=3)
    q, k, v, o = (f"{LAYER}self_attn.{p}_proj.weight" for p in "qkvo")
    other = base | {q: base[q].T, k: base[k] * 2, v: base[v] + 1, o: base[o] * torch.nan, "extra": noise(3)}
    other[f"{LAYER}mlp.up_proj.weight"] = base[f"{LAYER}mlp.up_proj.weight"].bfloat16()
    other[f"{LAYER}mlp.up_proj.bias"] = noise(5)
    rotary = "model.layers.2.self_attn.q_proj.weight"
    other[rotary] = base[rotary].view(4, 4, 2, 32).transpose(1, 2).reshape(32, 32)
    other["renamed"] = other.pop("model.norm.weight")
    del other["lm_head.weight"]
    scale = base[q].abs().max() / 448
    quantized = base | {q: (base[q] / scale).to(torch.float8_e4m3fn), f"{q}_scale": scale, k: base[k].half()}
    for name, state in {"base": base, "other": other, "quantized": quantized}.items():
        save_file({key: tensor.contiguous() for key, tensor in state.items()}, folder / f"{name}.safetensors")
    torch.save({"model": base | {"lm_head.weight": base["model.embed_tokens.weight"]}, "epoch": 3}, folder / "tied.pt")
    (folder / "cut.safetensors").write_bytes((folder / "base.safetensors").read_bytes()[:-100])
    (folder / "empty.pt").touch()
    (folder / "run").mkdir()
    for step, state in enumerate([base, base | {o: other[o]}]):
        torch.save(state, folder / f"run/step_{step}.pt")
    for seed in (1, 2):
        torch.save(noise(2, 5, 40, std=3, seed=seed), folder / f"logits{seed}.pt")
    return folder


def test_the_schemas_are_valid():
    for schema in (REPORT, CONFIG):
        Draft202012Validator.check_schema(schema)


@pytest.mark.parametrize(
    "line",
    [
        "analyze base.safetensors other.safetensors quantized.safetensors tied.pt cut.safetensors empty.pt absent",
        "analyze tied.pt --headers-only",
        "analyze --recursive . absent",
        "watch run --idle 0 --seal",
        *(f"tree {name}" for name in ("quantized.safetensors", "tied.pt", "cut.safetensors", "empty.pt", "absent")),
        *(
            f"{command} base.safetensors {other}"
            for command in ("diff", "quant", "drift")
            for other in (
                *("other.safetensors", "quantized.safetensors", "tied.pt", "cut.safetensors", "empty.pt", "absent"),
                "other.safetensors --headers-only",
            )
        ),
        "drift base.safetensors quantized.safetensors tied.pt other.safetensors",
        *(f"logits logits1.pt {other}" for other in ("logits2.pt", "empty.pt", "logits2.pt --headers-only")),
        "rules",
        "plugins",
    ],
)
def test_real_reports_fit(files, line):
    assert problems(closed(REPORT), lens(*line.split(), cwd=files).report) == []


def test_wrong_reports_do_not_fit(files):
    report = lens("analyze", files / "other.safetensors").report
    assert problems(REPORT, report | {"a_later_key": 1}) == []
    assert problems(REPORT, report | {"status": "ok"})
    assert problems(REPORT, {key: value for key, value in report.items() if key != "findings"})
    assert problems(REPORT, report | {"findings": [report["findings"][0] | {"offset": "1"}]})


def test_every_config_of_the_project_fits():
    texts = [path.read_text() for folder in ("configs", "examples") for path in (ROOT / folder).rglob("*.yaml")]
    for page in (ROOT / "docs").rglob("*.md"):
        texts += re.findall(r"```yaml\n(version: 1.*?)```", page.read_text(), flags=re.S)
    assert len(texts) > 15 and [problem for text in texts for problem in problems(CONFIG, yaml.safe_load(text))] == []


@pytest.mark.parametrize(
    ("text", "is_valid"),
    [
        ("{extends: 'lens:weightlens', inputs: a.pt, fail_on: never}", True),
        ("rules: {own: {when: std > 1, match: '**.bias', except: [{bucket: kernel}], group: yes}}", True),
        ("{diff: {atol: 1e-8, allow: cast}, rules: , analyzers: {stats: }}", True),
        ("version: 2", False),
        ("fail_on: errors", False),
        ("rules: {own: {when: std > 1, severity: fatal}}", False),
        ("rules: {own: {when: std > 1, match: {bucket: []}}}", False),
        ("rules: {dead-layer: {params: {threshold: high}}}", False),
        ("ignore: [{name: a}]", False),
        ("diff: {allow: [rounded]}", False),
    ],
)
def test_the_config_schema_and_lens_agree(tmp_path, text, is_valid):
    (tmp_path / "c.yaml").write_text(text)
    assert (lens("rules", "--config", tmp_path / "c.yaml").code == 0) == is_valid
    assert (problems(CONFIG, yaml.safe_load(text)) == []) == is_valid


@pytest.mark.parametrize(
    ("template", "definition"),
    [
        ("{%s}", None),
        ("rules: {own: {%s}}", "rule"),
        ("rules: {own: {when: std > 1, overrides: {%s}}}", "override"),
        ("buckets: {%s}", "classification"),
        ("ignore: {%s}", "ignore"),
        ("diff: {%s}", "diff"),
        ("diff: {transforms: {%s}}", "transform"),
        ("diff: {tolerances: {%s}}", "tolerance"),
        ("logits: {%s}", "logits"),
    ],
)
def test_the_config_schema_has_the_keys_that_lens_lists(tmp_path, template, definition):
    (tmp_path / "c.yaml").write_text(template % "zzzzzzzzzzzz: 1")
    listed = re.search(r"Use one of: (.*)\.", lens("rules", "--config", tmp_path / "c.yaml").stderr)[1]
    assert set(listed.split(", ")) == set((CONFIG["$defs"][definition] if definition else CONFIG)["properties"])
