"""--junit, read back by a JUnit library."""

import subprocess

import pytest
import torch
from junitparser import Error, Failure, JUnitXml, Skipped
from safetensors.torch import save_file
from support import LENS, lens, noise, transformer

UP = "model.layers.1.mlp.up_proj.weight"


@pytest.fixture
def files(tmp_path):
    state = transformer(width=32)
    save_file(state, tmp_path / "healthy.safetensors")
    save_file(state | {UP: state[UP] * torch.nan}, tmp_path / "broken.safetensors")
    (tmp_path / "cut.safetensors").write_bytes((tmp_path / "healthy.safetensors").read_bytes()[:-100])
    (tmp_path / "warn.yaml").write_text("rules: {wide: {when: std > 0.01, severity: warning, match: '**.q_proj.*'}}")
    (tmp_path / "idle.yaml").write_text("rules: {idle: {when: std > 0, match: absent}}")
    (tmp_path / "silent.yaml").write_text("ignore: [{rule: truncated}]")
    return tmp_path


def junit(folder, *args):
    """The run, and its cases by suite and name."""
    run = lens(*args, "--junit", "junit.xml", cwd=folder)
    document = JUnitXml.fromfile(str(folder / "junit.xml"))
    cases = {(suite.name, case.name): case for suite in document for case in suite}
    kinds = [type(result) for case in cases.values() for result in case.result]
    totals = (document.tests, document.failures, document.errors, document.skipped)
    assert totals == (len(cases), kinds.count(Failure), kinds.count(Error), kinds.count(Skipped))
    assert run.report["status"] == ("incomplete" if Error in kinds else "fail" if Failure in kinds else "pass")
    return run, cases


def of_kind(cases, kind):
    return {key: case.result[0] for key, case in cases.items() if case.result and isinstance(case.result[0], kind)}


def test_a_finding_fails_the_case_that_passes_without_it(files):
    run, cases = junit(files, "analyze", "healthy.safetensors", "broken.safetensors")
    assert cases["healthy.safetensors", "non-finite"].is_passed
    ((key, failure),) = of_kind(cases, Failure).items()
    (finding,) = run.alarms
    assert key == ("broken.safetensors", "non-finite") and failure.message == f"{UP}[0, 0]: {finding['message']}"
    assert finding["advice"] in failure.text and f"at byte {finding['offset']} of" in failure.text


@pytest.mark.parametrize(("level", "failures"), [("warning", 1), ("error", 0), ("never", 0)])
def test_warnings_fail_only_when_asked(files, level, failures):
    _, cases = junit(files, "analyze", "healthy.safetensors", "--config", "warn.yaml", "--fail-on", level)
    case = cases["healthy.safetensors", "wide"]
    assert len(of_kind(cases, Failure)) == failures
    assert (case.result[0].text if failures else case.system_out).count("warning: model.layers.") == 6


def test_errors_still_show_under_fail_on_never(files):
    run, cases = junit(files, "analyze", "broken.safetensors", "--fail-on", "never")
    assert run.code == 0 and of_kind(cases, Failure)


def test_what_was_not_checked_is_never_green(files):
    _, cases = junit(files, "analyze", "healthy.safetensors", "absent.pt", "missing.pt")
    assert all(name in of_kind(cases, Error)["lens analyze", "coverage"].text for name in ("absent.pt", "missing.pt"))
    _, cases = junit(files, "analyze", "broken.safetensors", "--headers-only")
    assert {"coverage", "non-finite"} <= {name for _, name in of_kind(cases, Skipped)}
    _, cases = junit(files, "analyze", "cut.safetensors")
    assert not cases["cut.safetensors", "coverage"].is_passed
    _, cases = junit(files, "analyze", "cut.safetensors", "--config", "silent.yaml")
    assert of_kind(cases, Error)
    _, cases = junit(files, "analyze", "healthy.safetensors", "--config", "idle.yaml")
    assert cases["healthy.safetensors", "idle"].is_skipped


@pytest.mark.parametrize("command", ["diff", "drift", "quant", "logits"])
def test_comparisons(files, command):
    flags = ["--tensor", UP] if command == "logits" else []
    run, cases = junit(files, command, "healthy.safetensors", "broken.safetensors", *flags)
    assert run.code == 1 and ("broken.safetensors", "non-finite") in of_kind(cases, Failure)
    run, cases = junit(files, command, "healthy.safetensors", "healthy.safetensors", *flags)
    assert run.code == 0 and cases


def test_tree(files):
    assert ("cut.safetensors", "truncated") in of_kind(junit(files, "tree", "cut.safetensors")[1], Failure)


def test_names_stay_text(tmp_path):
    markup = ["</script>", "=cmd()", "]]>", '"/><testcase name="x', "&amp;", "<!--", "é😀"]
    controls = {"nul\0": "nul\\x00", "\x1b[2J": "\\x1b[2J", "\ufffe": "\\ufffe", "two\nlines": "two\\x0alines"}
    save_file({name: noise(4, 4) * torch.nan for name in [*markup, *controls]}, tmp_path / "<a&b>.safetensors")
    text = of_kind(junit(tmp_path, "analyze", "<a&b>.safetensors")[1], Failure)["<a&b>.safetensors", "non-finite"].text
    assert all(name in text for name in [*markup, *controls.values()])


def test_many_findings_are_cut_and_standard_output_holds_only_xml(tmp_path):
    save_file({f"w{i}": noise(4, 4) * torch.nan for i in range(150)}, tmp_path / "m.safetensors")
    done = subprocess.run([LENS, "analyze", tmp_path / "m.safetensors", "--junit", "-"], capture_output=True)
    (failure,) = [
        result
        for suite in JUnitXml.fromstring(done.stdout)
        for case in suite
        for result in case.result
        if isinstance(result, Failure)
    ]
    assert failure.message.endswith("(and 149 more)") and failure.text.endswith("and 50 more\n")
