"""Writes a Python detector, and runs lens with it."""

import sys
import textwrap

from support import lens

PYTHON = {"LENS_PYTHON": sys.executable}


def detector_file(folder, body, match="**", metrics=("x",), before="", name="team.py"):
    """`body` is that of a function `probe(tensor, checkpoint)`."""
    head = f"import os, sys, ckpt_lens, numpy as np\n{before}\n"
    head += f"@ckpt_lens.detector(match={match!r}, metrics={list(metrics)!r})\ndef probe(tensor, checkpoint):\n"
    (folder / name).write_text(head + textwrap.indent(textwrap.dedent(body).strip(), "    ") + "\n")
    return folder / name


def rule_file(folder, when, **keys):
    more = "".join(f", {key}: {value}" for key, value in keys.items())
    (folder / "rules.yaml").write_text(f"version: 1\nrules:\n  mine: {{when: '{when}'{more}}}\n")
    return folder / "rules.yaml"


def detect(target, detector, *options, command="analyze", env=None, **more):
    return lens(command, target, "--detector", detector, *options, env=PYTHON | (env or {}), **more)


def measured(run, metric="x", of="tensors"):
    assert run.report, run.stderr
    values = {entry["name"]: entry["metrics"].get(metric) for entry in run.checkpoint[of]}
    return {name: value for name, value in values.items() if value is not None}
