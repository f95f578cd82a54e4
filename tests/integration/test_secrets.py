"""The secret of an address is in no output, however the address is typed and wherever it is given."""

import base64
import html
import json
import pickle
import random
import re
import shutil
import string
import subprocess
import traceback
from pathlib import Path
from urllib.parse import quote, unquote

import ckpt_lens
import pytest
import torch
from safetensors.torch import save_file
from servers import Reply, ranged
from support import LENS, SEED, Run, noise

ROOT = Path(__file__).parent.parent.parent
SECRET = "Zq7xKw9vJp3mXr5tQy8n"
OUTPUTS = {"--json": "r.json", "--html": "r.html", "--junit": "r.xml", "--csv": "r.csv", "--save-baseline": "r.base"}
PIECE = 6


class Site:
    """One mock is the web server, each store and the proxy, so no name is looked up. A refusal repeats the request."""

    def __init__(self, box, folder):
        self.folder = folder / "work"
        self.folder.mkdir()
        self.files = {}
        for name, weight in (("m", noise(8, 8)), ("nan", noise(8, 8) * torch.nan)):
            save_file({"model.a.weight": weight}, self.folder / f"{name}.safetensors")
            self.files[f"{name}.safetensors"] = (self.folder / f"{name}.safetensors").read_bytes()
        self.server = box.serve(self.answer)
        self.host, self.url = self.server.host, self.server.url
        redirected = (
            "http_proxy",
            "https_proxy",
            "ALL_PROXY",
            "HF_ENDPOINT",
            "AWS_ENDPOINT_URL",
            "API_ENDPOINT_OVERRIDE",
        )
        settings = box.env | dict.fromkeys(redirected, self.url) | {"LENS_HTTP_RETRIES": 0}
        self.env = {name: str(value) for name, value in settings.items()}

    def answer(self, request):
        if data := self.files.get(request.path.rpartition("/")[2]):
            return ranged(request, data)
        said = html.escape(request.target)
        body = f"<Error><Code>NoSuchKey</Code><Message>{said}</Message></Error>"
        return Reply(404, {"X-Error-Message": said}, body.encode())

    def lens(self, *words, secret=SECRET):
        """Runs with every output. An earlier report lies in wait, since a usage error replaces it."""
        for name in (*OUTPUTS.values(), "r.manifest"):
            (self.folder / name).unlink(missing_ok=True)
        (self.folder / "r.json").write_text('{"schema": 1, "command": "analyze"}')
        flags = [f"{flag}={name}" for flag, name in OUTPUTS.items() if flag not in words]
        if "--baseline" in words:
            flags.pop()
        done = subprocess.run(
            [shutil.which(LENS), *words, *flags], cwd=self.folder, env=self.env, capture_output=True, timeout=60
        )
        stdout, stderr = (text.decode(errors="replace") for text in (done.stdout, done.stderr))
        assert done.returncode in (0, 1, 2, 4), stderr
        texts = {"stdout": stdout, "stderr": stderr}
        texts |= {path.name: path.read_text() for path in self.folder.glob("r.*") if path.suffix != ".manifest"}
        if "r.html" in texts:
            texts["r.html"] = "".join(re.findall(r'(?s)<(?:pre|script) id="\w+".*?</(?:pre|script)>', texts["r.html"]))
        if (self.folder / "r.manifest").exists():
            texts["manifest"] = subprocess.check_output(["zstd", "-dc", self.folder / "r.manifest"], text=True)
        for place, text in texts.items():
            assert not pieces_in(text, secret), (words, place, text[:2000])
        return Run(done.returncode, json.loads(texts["r.json"]), stdout, stderr)


def letters_of(text):
    """What is left whatever the case, the escapes and the line breaks."""
    text = re.sub(r"\\(x0a|n|u00..)", "", html.unescape(unquote(unquote(text))))
    return re.sub("[^a-z0-9]", "", text.lower())


def pieces_in(text, secret):
    letters, wanted = letters_of(text), letters_of(secret)
    return [wanted[at : at + PIECE] for at in range(len(wanted) - PIECE + 1) if wanted[at : at + PIECE] in letters]


@pytest.fixture
def site(box, tmp_path):
    return Site(box, tmp_path)


MISTYPED = {
    "leading space": " http://{}",
    "leading quote": "'http://{}'",
    "curly quote": "\u201chttp://{}\u201d",
    "one slash": "http:/{}",
    "no colon": "http//{}",
    "semicolon": "https;//{}",
    "backslashes": "http:\\\\{}",
    "no scheme": "{}",
}


@pytest.mark.parametrize("form", MISTYPED.values(), ids=MISTYPED)
@pytest.mark.parametrize("rest", ["me:{s}@{h}/m.safetensors", "{h}/m.safetensors?k={s}"], ids=["password", "query"])
def test_a_mistyped_address_is_explained_without_its_secret(site, form, rest):
    run = site.lens("analyze", form.format(rest.format(s=SECRET, h=site.host)))
    assert run.code == 2 and "scheme is missing or mistyped" in run.stderr and site.host in run.report["errors"][0]
    assert not site.server.requests


def test_a_misspelt_scheme_gets_a_suggestion(site):
    assert "Did you mean 'http'" in site.lens("analyze", f"htp://me:{SECRET}@{site.host}/m?k={SECRET}").stderr


@pytest.mark.parametrize("start", ["s3://b/k", "s3a://b/k", "gs://b/k", "gcs://b/k", "hf://o/n/k"])
@pytest.mark.parametrize("name", ["X-Amz-Signature", "X-Goog-Signature", "token"])
def test_a_signed_query_on_a_stores_address(site, start, name):
    run = site.lens("analyze", f"{start}?Expires=1&{name}={SECRET}")
    assert run.code == 2 and "signed query works only" in run.stderr and not site.server.requests


@pytest.mark.parametrize(
    "form", ["hf://hf_{s}@o/n", "hf://{s}@o/n", "hf://me:{s}@o/n", "s3://KEY:{s}@b/k", "s3://KEY:/{s}+/{s}@b/k"]
)
def test_credentials_in_a_stores_address(site, form):
    assert site.lens("analyze", form.format(s=SECRET)).code == 2


@pytest.mark.parametrize("password", ["123/abc{}", "a#b{}", "a?b{}", "{}/a", "a@b/{}"])
def test_a_password_that_hides_the_host_is_refused_before_any_request(site, password):
    run = site.lens("analyze", f"http://me:{password.format(SECRET)}@{site.host}/m.safetensors")
    assert run.code == 2 and f"http://***@{site.host}/m.safetensors: " in run.stderr and "%2F" in run.stderr
    assert not site.server.requests


@pytest.mark.parametrize("login", ["me@corp.com:123/{}", "me:p@ss.word/{}"])
def test_a_login_that_holds_a_domain(site, login):
    run = site.lens("analyze", f"http://{login.format(SECRET)}@{site.host}/m.safetensors")
    assert run.code == 2 and "%2F" in run.stderr and not site.server.requests


def test_a_web_folder_that_only_looks_signed(site):
    site.files["model.safetensors"] = site.files["m.safetensors"]
    run = site.lens("analyze", f"{site.url}/lr=1&tokens=5B/")
    assert run.code == 0 and "/lr=1&tokens=5B/model.safetensors" in [request.path for request in site.server.requests]


@pytest.mark.parametrize("password", [f"a@b{SECRET}", f"123%2Fabc{SECRET}", "a", "model", "8"])
def test_the_server_gets_the_secrets_and_the_report_is_that_of_the_bare_address(site, password):
    site.files["model.safetensors"] = site.files["nan.safetensors"]
    bare = site.lens("analyze", f"{site.url}/model/")
    site.server.requests.clear()
    run = site.lens("analyze", f"http://me:{password}@{site.host}/model/?sig={SECRET}")
    assert run.code == 1 and run.report == bare.report
    sent = {(request.headers["Authorization"], request.target.partition("?")[2]) for request in site.server.requests}
    assert sent == {("Basic " + base64.b64encode(f"me:{unquote(password)}".encode()).decode(), f"sig={SECRET}")}


def test_an_address_that_the_shell_has_split_or_that_is_pasted_twice(site):
    run = site.lens("analyze", f"http://me:{SECRET[:10]}", f"{SECRET[10:]}@{site.host}/m.safetensors")
    assert run.code == 2 and "in quotes" in run.stderr
    run = site.lens("analyze", f"http://me:{SECRET}@{site.host}/m.safetensors" * 2)
    assert run.code == 2 and "Give the address once" in run.stderr and not site.server.requests


def test_addresses_in_a_config(site):
    address = f"http://me:{SECRET}@{site.host}/m.safetensors?k={SECRET}"
    (site.folder / "c.yaml").write_text(f"inputs: ['{address}']")
    assert site.lens("analyze", "-c", "c.yaml").code == 0 and site.server.requests[0].query == {"k": SECRET}
    for text in ("{}", "inputs:{}", "extends: {}", "fail_on: {}", "version: {}", "{}: 1", "inputs: [' {}']"):
        (site.folder / "c.yaml").write_text(text.format(address))
        assert site.lens("analyze", "-c", site.folder / "c.yaml").code == 2


def test_advice_keeps_its_link(site):
    rule = {"when": "mean < 1", "severity": "warning", "message": "See https://wiki.test/page?id=3"}
    (site.folder / "c.yaml").write_text(json.dumps({"rules": {"mine": rule}}))
    assert rule["message"] in site.lens("analyze", "m.safetensors", "-c", "c.yaml").findings("mine")[0]["message"]


@pytest.mark.parametrize("name", ["me:pw@host.com/m.pt", "what?token=1.pt", "a#b@c.pt", "http:/me:pw@host/m?k=v"])
def test_a_path_that_exists_is_shown_as_it_is(site, name):
    (site.folder / name).parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(site.folder / "m.safetensors", site.folder / name)
    assert site.lens("analyze", name).checkpoint["target"] == name


def test_an_output_and_a_glob_may_look_like_addresses(site):
    save_file({"a:0@b": noise(4), "c": noise(4)}, site.folder / "odd.safetensors")
    run = site.lens("analyze", "odd.safetensors", "--include", "a:0@b", "--csv", "12:30@node.csv")
    assert run.code == 0 and [name for name, tensor in run.tensors.items() if tensor["metrics"]] == ["a:0@b"]
    assert "a:0@b" in (site.folder / "12:30@node.csv").read_text()


@pytest.mark.parametrize(
    "address",
    [
        "hf://o/n@rev/file",
        "hf://gpt2@main/x",
        "hf://o/n@refs/pr/1",
        "s3://b/run@2/epoch=1-step=2.ckpt",
        "s3://b/what?.pt",
        "s3://b/k?versionId=X",
        "gs://b/k#123",
        "gs://b/k?generation=123",
        "{}/run@2/me@corp.com/x",
        "run@2/absent.pt",
    ],
)
def test_what_is_no_secret_is_quoted_as_typed(site, address):
    address = address.format(site.url)
    assert f"'{address}'" in site.lens("analyze", "m.safetensors", "--fail-on", address).stderr
    assert not re.search(r"\*\*\*|mistyped", site.lens("analyze", address).stderr)


def test_targets_that_differ_only_in_their_queries_stay_apart(site):
    site.server.answer = lambda request: ranged(request, site.files[request.query["file"]])
    good, bad = (f"{site.url}/get?file={name}.safetensors&sig={SECRET}" for name in ("m", "nan"))
    run = site.lens("analyze", good, bad)
    statuses = {checkpoint["target"]: checkpoint["status"] for checkpoint in run.report["checkpoints"]}
    assert list(statuses.values()) == ["pass", "fail"] and statuses[run.alarms[0]["checkpoint"]] == "fail"
    assert site.lens("diff", good, bad).code == 1


def test_a_baseline_and_a_manifest_outlive_a_signature(site):
    assert site.lens("analyze", f"{site.url}/nan.safetensors?sig={SECRET}").code == 1
    (site.folder / "r.base").rename(site.folder / "known.json")
    assert site.lens("analyze", f"{site.url}/nan.safetensors?sig=new", "--baseline", "known.json").code == 0
    assert site.lens("analyze", f"{site.url}/m.safetensors?sig={SECRET}", "--save-manifest=r.manifest").code == 0
    (site.folder / "r.manifest").rename(site.folder / "kept")
    assert site.lens("analyze", f"{site.url}/m.safetensors?sig=new", "--manifest=kept").code == 0


def test_a_careless_plugin_has_nothing_to_print(site, tmp_path):
    source = Path(__file__).with_name("careless_plugin.cpp")
    build = [
        "c++",
        "-std=c++20",
        "-shared",
        "-fPIC",
        "-I",
        ROOT / "sdk/include",
        source,
        "-o",
        tmp_path / "careless.so",
    ]
    subprocess.run(build, check=True)
    run = site.lens("echo", f"http://me:{SECRET}@{site.host}/m.safetensors?k={SECRET}", "--plugin-dir", tmp_path)
    assert "m.safetensors" in run.report["echo"].replace("\n", "") and site.server.requests[0].query == {"k": SECRET}
    address = f"careless://me:{SECRET}@store/m?sig={SECRET}"
    run = site.lens("analyze", address, "--plugin-dir", tmp_path)
    assert f"{len(address)} characters: careless://***@store/m?***" in run.stderr


def test_pythons_exceptions(site, monkeypatch):
    monkeypatch.setenv("LENS_EXECUTABLE", shutil.which(LENS))
    address = f" http://me:{SECRET}@{site.host}/m?k={SECRET}"
    env = site.env | {"no_proxy": "", "NO_PROXY": ""}
    for command, options in (("analyze", {}), ("analyze", {"config": address}), (address, {})):
        with pytest.raises(ckpt_lens.CouldNotCheck) as raised:
            ckpt_lens.run(command, address, env=env, **options)
        error = raised.value
        text = f"{traceback.format_exception(error)} {error!r} {error.report!r} {error.report} {pickle.dumps(error)}"
        assert not pieces_in(text, SECRET)


def some_address(rng, host):
    """A scheme, what follows it, and the secret in that."""
    secret = "".join(rng.choices(string.ascii_letters + string.digits, k=rng.randint(20, 40)))
    odd = secret
    for _ in range(rng.randrange(3)):
        at = rng.randrange(len(odd) + 1)
        odd = odd[:at] + rng.choice("/+@#?:&=%\"'<\\ é") + odd[at:]
    odd = rng.choice(["", "", "123/"]) + odd
    odd = rng.choice([odd, odd, quote(odd, safe="")])
    path = rng.choice(["m.safetensors", "nan.safetensors", "run/", "run@2/absent.pt"])
    signed = (
        f"{rng.choice(['', 'Expires=1&'])}{rng.choice(['X-Amz-Signature', 'X-Goog-Signature', 'sig', 'token'])}={odd}"
    )
    web, store = rng.choice(["http", "http", "https"]), rng.choice(["s3", "s3a", "gs", "gcs", "hf"])
    forms = [
        (web, f"me:{odd}@{host}/{path}"),
        (web, f"{secret}@{host}/{path}"),
        (web, f"{host}/{path}?{signed}"),
        (web, f"me:{odd}@{host}/{path}?k={secret}"),
        (store, f"b/n/{path}?{signed}"),
        (store, f"KEY:{odd}@b/n/{path}"),
        ("hf", f"hf_{secret}@o/n"),
    ]
    return *rng.choice(forms), secret


def mangled(rng, scheme, rest):
    """The words that lens is given. The host is left alone."""

    def sometimes(usual, *others):
        return rng.choice(others) if rng.random() < 0.25 else usual

    scheme = sometimes(scheme, scheme.upper(), scheme[1:], scheme + scheme[-1], scheme[::-1])
    start = sometimes(
        f"{scheme}://", "", "//", *(scheme + mark for mark in (":/", "//", ";//", ":\\\\", ":", ":///", "::/"))
    )
    before, after = sometimes(("", ""), (" ", ""), ("'", "'"), ('"', ""), ("<", ">"), ("\t", "\n"), ("URL=", ""))
    text = before + start + rest + sometimes("", "/model.safetensors", "/") + after
    text = sometimes(text, text + text, text.replace("/", "\\"), text.replace("?", "\\?").replace("=", "\\="))
    return sometimes([text], text.split())


def some_command(rng, words):
    if rng.random() < 0.7:
        other = rng.choice([["m.safetensors"], words])
        commands = [["analyze", *words, "-v"], ["analyze", *words, "--save-manifest=r.manifest"], ["tree", *words]]
        commands += [["drift", *words], *([name, *words, *other] for name in ("diff", "drift", "quant", "logits"))]
        return rng.choice(commands)
    flag = rng.choice(
        [
            "--config",
            "--baseline",
            "--manifest",
            "--include",
            "--exclude",
            "--format",
            "--fail-on",
            "--num-workers",
            "--spike-threshold",
            "--anon",
            "--unknown",
        ]
    )
    start = ["analyze", "m.safetensors"]
    return rng.choice([words, ["rules", *words], [*start, flag, *words], [*start, f"{flag}={words[0]}", *words[1:]]])


def test_no_piece_of_a_secret_is_in_any_output_of_a_mangled_address(site):
    site.files["model.safetensors"] = site.files["m.safetensors"]
    rng = random.Random(SEED)
    codes = set()
    for _ in range(400):
        scheme, rest, secret = some_address(rng, site.host)
        codes.add(site.lens(*some_command(rng, mangled(rng, scheme, rest)), secret=secret).code)
    assert codes >= {0, 1, 2}
