"""lens and the official clients of S3 and GCS, against the same mocks. Where they differ, the client is right."""

import json
import random
import re
import shutil
import subprocess
from urllib.parse import urlsplit

import pytest
import store_clients
from aws_mock import MODEL, STATE, element, keys, serving, variables
from safetensors.torch import save, save_file
from servers import SECRET, Reply, Sandbox, as_json, assert_stopped
from store_clients import (
    botocore_list,
    botocore_read,
    botocore_retried_codes,
    digest,
    fsspec_list,
    fsspec_read,
    google_token,
)
from support import LENS, assert_reads, noise, save_sharded
from test_gcs import Google, write

OLD_STATE = {"old.weight": noise(300, 256)}
OLD = save(OLD_STATE)
READ = {"value": digest(MODEL)}


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with Sandbox(tmp_path_factory.mktemp("client")) as box, store_clients.started(box.env) as call:
        yield call


@pytest.fixture
def aws(tmp_path):
    with serving(tmp_path) as world:
        yield world


class S3:
    """A public bucket behind the interface that it shares with `Gcs`."""

    scheme, alias, selector = "s3", "s3a", "?versionId="

    def __init__(self, aws):
        self.objects, self.versions, self.env = aws.objects, aws.versions, aws.environment(**variables("env"))
        self.objects.clear()
        self.analyze = lambda address: aws.lens(address, **variables("env"))
        self.intercept = lambda path, query: None
        aws.policy = lambda request: self.intercept(urlsplit(request.path).path, request.query)

    @staticmethod
    def version(number):
        return str(number)

    @staticmethod
    def page(next_token):
        return element("ListBucketResult", IsTruncated="true", NextContinuationToken=next_token)


class Gcs:
    scheme, alias, selector, version = "gs", "gcs", "#", int

    def __init__(self, box):
        self.google = google = Google(box)
        google.is_public, google.storage.answer = True, self.answer
        self.objects, self.versions, self.env, self.analyze = google.objects, google.versions, box.env, box.analyze
        self.objects.clear()
        self.intercept = lambda path, query: None

    def answer(self, request):
        fault = self.intercept(request.path, request.query)
        return Reply(fault[0], body=fault[1].encode()) if fault else self.google.answer(request)

    @staticmethod
    def page(next_token):
        return json.dumps({"kind": "storage#objects", "nextPageToken": next_token})


@pytest.fixture
def s3(aws):
    return S3(aws)


@pytest.fixture
def gcs(box):
    return Gcs(box)


@pytest.fixture(params=["s3", "gcs"])
def store(request):
    return request.getfixturevalue(request.param)


def token_in(query):
    return query.get("continuation-token") or query.get("pageToken")


def shards(folder, prefix):
    save_sharded(STATE, folder / "shards", save_file)
    return {prefix + file.name: file.read_bytes() for file in (folder / "shards").iterdir()}


# AWS's files


def compare_settings(aws, client, **env):
    """Both sign with the same key for the same region, or both refuse the files. Returns which."""

    def policy(request):
        seen.add((request.key, request.region))

    aws.policy, seen = policy, set()
    theirs = client(aws.environment(**env), botocore_read, "m.safetensors")
    expected, seen = seen, set()
    run = aws.lens(**env)
    if theirs == READ:
        assert run.code == 0 and seen == expected, run.stderr
        return seen.pop()[0]
    if theirs["error"] == "NoCredentialsError":
        assert run.code == 0 and {key for key, _ in seen} == {None}, run.stderr
        return None
    assert run.code == 4 and not seen, (theirs, run.stderr)
    if theirs["error"] == "ConfigParseError":
        assert re.search(r"/(config|credentials):\d+: ", run.stderr)
    return theirs["error"]


def write_bytes(aws, name, text):
    aws.write(name, "")
    (aws.home / name).write_bytes(text.encode(errors="surrogateescape"))


A, B, BAD = keys("a"), keys("b"), "ConfigParseError"
INDENTED = "".join(f"  {line}\n" for line in A.splitlines())
FILES = {
    "inherited keys": (f"[DEFAULT]\n{A}[default]\n", "a"),
    "inherited from below": (f"[default]\n[DEFAULT]\nregion = eu-west-1\n[DEFAULT]\n{A}", "a"),
    "own keys first": (f"[DEFAULT]\n{A}[default]\n{B}", "b"),
    "DEFAULT is no profile": (f"[DEFAULT]\n{A}", None),
    "CR": (f"[default]\n{A}".replace("\n", "\r"), "a"),
    "CRLF": (f"[default]\n{A}".replace("\n", "\r\n"), "a"),
    "no last line end": (f"[default]\n{A}".rstrip(), "a"),
    "colons": (f"[default]\n{A}".replace(" =", ":"), "a"),
    "upper case": (f"[default]\n{A}".replace("aws_access", "AWS_Access"), "a"),
    "all indented": (f" [default]\n{INDENTED}", "a"),
    "no-break spaces": (f"[default]\n{A}".replace(" ", "\xa0"), "a"),
    "comments": (f"# a\n; b\n[default] # c\n  # d\n{A}\n;region = x\n", "a"),
    "no comments in values": (f"[default]\n{A}".replace("s3cr3t/a", "s3cr3t/a ; b"), "ClientError"),
    "marks in values": (f"[default]\n{keys('a;#:')}", "a;#:"),
    "after a nested block": (f"[default]\ns3 =\n  region = x\n\n  # c\n  b=c\n{A}", "a"),
    "within a nested block": (f"[default]\ns3 =\n{INDENTED}", None),
    "continued": (f"[default]\nnote = a\n  [b]\n  c\n{A}", "a"),
    "BOM": (f"\ufeff[default]\n{A}", BAD),
    "Latin-1": (f"[default]\n# \udce9\n{A}", BAD),
    "no section": (A, BAD),
    "open heading": (f"[default\n{A}", BAD),
    "empty heading": (f"[]\n{A}", BAD),
    "no value": (f"[default]\n{A}s3cr3t\n", BAD),
    "no name": (f"[default]\n{A}= s3cr3t\n", BAD),
    "section twice": (f"[default]\n[default]\n{A}", BAD),
    "key twice": (f"[default]\n{A}AWS_ACCESS_KEY_ID = b\n", BAD),
    "nested colon": (f"[default]\n{A}s3 =\n  addressing_style: path\n", BAD),
}


@pytest.mark.parametrize("case", FILES)
def test_aws_files(aws, client, case):
    text, outcome = FILES[case]
    for name in ("config", "credentials"):
        write_bytes(aws, f".aws/{name}", text)
        if outcome == "ClientError":
            assert "SignatureDoesNotMatch" in client(aws.environment(), botocore_read, "m.safetensors")["message"]
            assert "SignatureDoesNotMatch" in aws.lens().stderr
        else:
            assert compare_settings(aws, client) == outcome
        (aws.home / ".aws" / name).unlink()


def test_the_bad_line_is_named(aws):
    for number, text in [(4, f"[default]\r{A}[default]\n"), (5, f"[default]\r\n\r\n{A}{A}"), (1, "\ufeff[a]\n")]:
        write_bytes(aws, ".aws/credentials", text)
        assert f"credentials:{number}: " in aws.lens().stderr


LONG = "AdministratorAccess-123456789012-research-training-cluster"


@pytest.mark.parametrize(
    ("profile", "config", "outcome"),
    [
        ("my team", f'[profile "my team"]\n{A}', "a"),
        ("my team", f"[profile  'my team' ]\n{A}", "a"),
        ("my team", f"[profile my team]\n{A}", "ProfileNotFound"),
        ("team", f"[ profile team]\n{A}", "ProfileNotFound"),
        ("team", f"[team]\n{A}", "ProfileNotFound"),
        ("team", "[profile team]\n", None),
        ("team", f"[profile team]\n{A}[profile 'team']\n{B}", "b"),
        ("default", f"[profile default]\n{A}[default]\n{B}", "b"),
        ("default", f"[default]\n{A}[profile default]\n{B}", "b"),
        ("a]b", f"[profile a]b]\n{A}", "a"),
        (f"{LONG}-2", f"[profile {LONG}-2]\n{A}[profile {LONG}-1]\n{B}", "a"),
    ],
)
def test_profile_names(aws, client, profile, config, outcome):
    aws.write(".aws/config", config)
    assert compare_settings(aws, client, AWS_PROFILE=profile) == outcome


def test_long_session_token(aws, client):
    key = "temp" + "x" * 2000
    aws.write(".aws/credentials", f"[default]\n{keys(key)}aws_session_token = s3cr3t+{key}\n")
    assert compare_settings(aws, client) == key


def test_random_aws_files(aws, client):
    chance = random.Random(0)
    lines = ["[default]", "[DEFAULT]", "[profile default]", "[other] x", "sts =", "", "# a", "; b = c", "d", "e: f = g"]
    lines += ["Region = eu-west-1", "region:eu-west-2", "h =", "i = j"]
    outcomes = set()
    for _ in range(100):
        chosen = chance.sample(lines, chance.randint(1, 4))
        chosen.insert(chance.randint(0, len(chosen)), A + "k = l")
        # Any region is taken, unless a later line continues it.
        text = "".join(
            chance.choice(["", "", " ", "\t "]) + line + ("\nm = n" if "egion" in line else "") + "\n"
            for line in [chance.choice(lines[:3]), *chosen]
        )
        write_bytes(aws, ".aws/config", text.replace("\n", chance.choice(["\n", "\r", "\r\n"])))
        outcomes.add(compare_settings(aws, client))
    assert outcomes >= {"a", None, BAD}


def test_nested_endpoint(aws, client, box):
    fallback = f"endpoint_url = http://{box.unused_host()}\n"
    own = f"[services 'my own']\nsts =\n  {fallback}s3 =\n\t{fallback}\n\tendpoint_url={aws.url}\n"
    aws.write(".aws/config", f"[default]\n{A}{fallback}services = my own\n{own}")
    # The proxy keeps whoever misses all of them from AWS.
    assert compare_settings(aws, client, AWS_ENDPOINT_URL="", https_proxy=f"http://{box.unused_host()}") == "a"


@pytest.mark.parametrize("variable", ["AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"])
def test_aws_paths_are_expanded(aws, client, variable):
    aws.write("team/keys", f"[default]\n{A}")
    aws.write("$UNSET/keys", f"[default]\n{B}")
    for path, key in [("~/$TEAM/keys", "a"), ("${HOME}/team/keys", "a"), ("~/$UNSET/keys", "b"), ("~/team", None)]:
        assert compare_settings(aws, client, TEAM="team", **{variable: path}) == key


def test_googles_paths_are_not_expanded(box, gcs, client):
    gcs.objects["m.safetensors"], gcs.google.is_public = MODEL, False
    key = write(box.home / "application_default_credentials.json", gcs.google.user())
    for variable, name in [("GOOGLE_APPLICATION_CREDENTIALS", key.name), ("CLOUDSDK_CONFIG", "")]:
        for home in (box.home, "~", "$HOME"):
            env = {variable: f"{home}/{name}"}
            is_found = "value" in client(box.env | env, google_token, gcs.google.tokens.url)
            assert is_found == (home == box.home)
            assert box.analyze("gs://runs/m.safetensors", **env).code == (0 if is_found else 4)


# Retries


def failing(times, fault, otherwise=lambda _: None):
    left = iter(range(times))
    return lambda request: otherwise(request) if next(left, None) is None else fault(request)


def assert_blames_the_service(run):
    assert_stopped(run, 2, "says nothing about the checkpoint")
    assert "refus" not in run.stderr


def test_s3s_passing_faults(aws, client):
    env = variables("env") | {"AWS_RETRY_MODE": "standard"}
    codes = client(aws.environment(), botocore_retried_codes)["value"]
    assert {"RequestTimeout", "Throttling"} <= set(codes)
    for code in [*codes, "InvalidRequest"]:

        def fault(request, code=code):
            return request.error(400, code)

        aws.policy = failing(1, fault)
        is_retried = client(aws.environment(**env), botocore_read, "m.safetensors") == READ
        aws.policy = failing(1, fault)
        assert is_retried == (code in codes) and aws.lens(**env).code == (0 if is_retried else 2), code


@pytest.mark.parametrize("status", [400, 403])
def test_throttling_of_a_listing_or_for_good(aws, status):
    aws.add_shards("step/")
    aws.policy = failing(1, lambda request: request.error(status, "Throttling"))
    assert_reads(aws.lens("s3://runs/step/"), STATE)
    aws.policy = lambda request: request.error(status, "Throttling")
    for address in ("s3://runs/step/", "s3://runs/m.safetensors"):
        assert_blames_the_service(aws.lens(address))


@pytest.mark.parametrize("code", ["IDPCommunicationError", "Throttling", "InvalidIdentityToken"])
def test_stss_passing_faults(aws, client, code):
    def fault(_):
        return 400, f'<ErrorResponse xmlns="urn:sts">{element("Error", Code=code)}</ErrorResponse>'

    env, passes = aws.offer_web_identity(), code != "InvalidIdentityToken"
    sts = aws.services["/sts"]
    aws.services["/sts"] = failing(1, fault, sts)
    assert (client(aws.environment(**env), botocore_read, "m.safetensors") == READ) == passes
    aws.services["/sts"] = failing(1, fault, sts)
    assert aws.lens(**env).code == (0 if passes else 4)
    if passes:
        aws.services["/sts"] = fault
        assert_blames_the_service(aws.lens(**env))


@pytest.mark.parametrize("field", ["error", "error_description"])
@pytest.mark.parametrize("code", ["internal_failure", "server_error", "temporarily_unavailable", "invalid_grant"])
def test_googles_passing_faults(box, gcs, client, field, code):
    def fault(_):
        return as_json({"error": "invalid_request"} | {field: code}, 400)

    google, passes = gcs.google, code != "invalid_grant"
    gcs.objects["m.safetensors"], issue = MODEL, google.tokens.answer
    box.env["GOOGLE_APPLICATION_CREDENTIALS"] = write(box.home / "key.json", google.user())
    google.tokens.answer = failing(1, fault, issue)
    assert ("value" in client(box.env, google_token, google.tokens.url)) == passes
    google.tokens.answer = failing(1, fault, issue)
    assert box.analyze("gs://runs/m.safetensors").code == (0 if passes else 4)
    if passes:
        google.tokens.answer = fault
        assert_blames_the_service(box.analyze("gs://runs/m.safetensors", LENS_HTTP_RETRIES=1))


# Listings


def listing(key, prefix=""):
    namespace = f'xmlns{":" + prefix.rstrip(":") if prefix else ""}="http://s3.amazonaws.com/doc/2006-03-01/"'
    entry = f"<{prefix}Contents >\n <{prefix}Key>{key}</{prefix}Key >\n</{prefix}Contents>"
    decoy = "<!-- <Contents><Key>step/absent.safetensors</Key></Contents> -->"
    return f'<?xml version="1.0"?>\n<{prefix}ListBucketResult {namespace}>{decoy}{entry}</{prefix}ListBucketResult>\n'


@pytest.mark.parametrize(
    "page",
    [
        listing("step/a.safetensors"),
        listing("step/a.safetensors", "s3:"),
        listing("<![CDATA[step/a&amp;<Key>.safetensors]]>"),
        listing("step/<![CDATA[a]]> <![CDATA[b]]>.safetensors"),
        listing("step/&lt;&amp;amp;&#233;&#x1F642;&apos;&quot;.safetensors"),
        listing("step/  a<!-- b -->  c.safetensors"),
    ],
)
def test_s3s_xml(s3, client, page):
    s3.intercept = lambda _, query: (200, page) if query.get("prefix") == "step/" else None
    (key,) = client(s3.env, botocore_list, "step/")["value"]
    s3.objects[key] = MODEL
    assert_reads(s3.analyze("s3://runs/step/"), STATE)


def test_an_empty_last_page(s3, client):
    s3.objects |= {"step/a.safetensors": MODEL, "step/b.safetensors": b"never listed"}
    s3.intercept = lambda _, query: (200, "<ListBucketResult/>") if token_in(query) else None
    assert client(s3.env, botocore_list, "step/") == {"value": ["step/a.safetensors"]}
    assert_reads(s3.analyze("s3://runs/step/"), STATE)


@pytest.fixture
def paged(store):
    """A folder whose first page is healthy, and whose last is not."""
    store.objects |= {"step/a.safetensors": MODEL, "step/b.txt": b"b", "step/model.safetensors": OLD[:-9]}
    return f"{store.scheme}://runs/step/"


def test_damage_on_a_later_page(store, paged, client):
    assert "runs/step/model.safetensors" in client(store.env, fsspec_list, paged)["value"]
    run = store.analyze(paged)
    assert run.code == 1 and "model.safetensors" in run.stdout


@pytest.mark.parametrize("status", [401, 403, 404, 501, 503])
def test_a_later_page_fails(store, paged, status):
    store.intercept = lambda _, query: (status, "") if token_in(query) else None
    assert_stopped(store.analyze(paged), 2)


@pytest.mark.parametrize("body", ["", "<html>Sign in</html>", "{}", '{"error": {"code": 500}}', "cut"])
def test_a_later_page_is_no_listing(store, paged, client, body):
    page = store.page("n")[:-3] if body == "cut" else body
    store.intercept = lambda _, query: (200, page) if token_in(query) else None
    assert_stopped(store.analyze(paged), 2, "no complete")
    # botocore takes an empty answer, or any whole document, for an empty page. lens may not.
    if store.scheme == "gs" or body not in ("", "<html>Sign in</html>"):
        assert "error" in client(store.env, fsspec_list, paged)


UNREADABLE = {
    "s3": [
        element("ListBucketResult", IsTruncated="true"),
        element("ListBucketResult", element("Contents", Name="step/model.safetensors")),
        element("ListBucketResult", element("Contents", Key="step%2Fc.safetensors")),
        '<!DOCTYPE a [<!ENTITY e "c.safetensors">]>' + listing("step/&e;").partition("\n")[2],
    ],
    "gs": [
        '{"kind": "storage#buckets"}',
        '{"kind": "storage#objects", "nextPageToken": 2}',
        '{"kind": "storage#objects", "items": [{"id": "step/model.safetensors"}]}',
        '{"kind": "storage#objects", "items": {"name": "step/model.safetensors"}}',
        '{"kind": "storage#objects", "prefixes": ["other/"]}',
    ],
}


def test_a_page_with_unreadable_entries(store, paged):
    for page in UNREADABLE[store.scheme]:
        store.intercept = lambda _, query, page=page: (200, page) if token_in(query) else None
        assert_stopped(store.analyze(paged), 2, "no complete")


@pytest.mark.parametrize(("following", "words"), [("{}.", "more than 1000 pages"), ("again", "circle")])
def test_pages_without_end(store, paged, following, words):
    store.intercept = lambda _, query: token_in(query) and (200, store.page(following.format(token_in(query))))
    assert_stopped(store.analyze(paged), 2, words)


@pytest.mark.parametrize("status", [403, 404, 503])
def test_a_subfolder_cannot_be_listed(store, status):
    parts = {name: ["diffusers", "Model"] for name in ("unet", "vae")}
    store.objects["pipe/model_index.json"] = json.dumps({"_class_name": "Pipeline"} | parts).encode()
    store.objects |= {"pipe/unet/model.safetensors": MODEL, "pipe/vae/model.safetensors": MODEL}
    address = f"{store.scheme}://runs/pipe/"
    assert store.analyze(address).code == 0
    store.intercept = lambda _, query: (status, "") if query.get("prefix") == "pipe/vae/" else None
    assert_stopped(store.analyze(address), 2, "pipe/vae")


# Addresses


def test_other_schemes(store, client, tmp_path):
    store.objects |= shards(tmp_path, "step/") | {"m.safetensors": MODEL}
    assert client(store.env, fsspec_read, f"{store.alias}://runs/m.safetensors") == READ
    for path in ("m.safetensors", "step", "step/", "step/model.safetensors.index.json"):
        run = store.analyze(f"{store.alias}://runs/{path}")
        assert_reads(run, STATE)
        assert f"{store.alias}://runs/{path}" in run.stdout and f"{store.scheme}://" not in run.stdout + run.stderr
    store.intercept = lambda *_: (200, "<html/>")
    assert_stopped(store.analyze(f"{store.alias}://runs/step/"), 2, f"{store.alias}://runs/step/")


@pytest.mark.parametrize(
    ("kind", "key", "selector", "version"),
    [
        ("s3", "m.safetensors", "?versionId=3", "3"),
        ("s3", "a?b#1/m.safetensors", "?versionId=3/L4+k.x_=", "3/L4+k.x_="),
        ("s3", "m.safetensors", "?versionId=", None),
        ("gcs", "m.safetensors", "#1700000000000003", 1700000000000003),
        ("gcs", "a?b#1/m.safetensors", "#3", 3),
        ("gcs", "m.safetensors", "?generation=3", 3),
        ("gcs", "m.safetensors", "?a=b&generation=3&c#", 3),
    ],
)
def test_versions(request, client, kind, key, selector, version):
    store = request.getfixturevalue(kind)
    store.objects[key], store.versions[key, version] = MODEL, OLD
    address = f"{store.scheme}://runs/{key}{selector}"
    assert client(store.env, fsspec_read, address) == {"value": digest(OLD if version else MODEL)}
    run = store.analyze(address)
    assert_reads(run, OLD_STATE if version else STATE)
    assert (f"reading version {version} of" in run.stderr) == bool(version)


@pytest.mark.parametrize("key", ["a?b", "a#b", "a#12", "a?generation=12", "a?generation=x", "a?versionid=1", "a#1/b?"])
def test_keys_that_only_look_like_versions(store, client, key):
    store.objects |= {key: MODEL, "a": OLD, f"in/{key}/m.safetensors": MODEL}
    assert client(store.env, fsspec_read, f"{store.scheme}://runs/{key}", False) == READ
    for path in (key, f"in/{key}"):
        run = store.analyze(f"{store.scheme}://runs/{path}")
        assert_reads(run, STATE)
        assert f"runs/{path}" in run.stdout


@pytest.mark.parametrize("folder", ["lr=1&tokens=5B", "r#sigma=0.1", "sweep?design=a"])
def test_folders_that_only_look_signed(store, folder, tmp_path):
    store.objects |= shards(tmp_path, f"{folder}/")
    for path in ("", "/", "/model.safetensors.index.json"):
        run = store.analyze(f"{store.scheme}://runs/{folder}{path}")
        assert_reads(run, STATE)
        assert run.code == 0 and f"runs/{folder}" in run.stdout


def test_a_listed_file_with_an_odd_name_that_is_refused(store):
    store.objects |= {"step/model.safetensors": MODEL, "step/head.weights": MODEL[:-9]}
    assert store.analyze(f"{store.scheme}://runs/step/").code == 1
    store.intercept = lambda path, _: (403, "") if path.endswith("head.weights") else None
    assert_stopped(store.analyze(f"{store.scheme}://runs/step/"), 4, "head.weights")


def test_a_listed_name_is_literal(store):
    name = f"step/a{store.selector}3.safetensors"
    store.objects[name] = MODEL
    assert_reads(store.analyze(f"{store.scheme}://runs/step"), STATE)


def test_an_index_keeps_its_version_to_itself(store, tmp_path):
    index = "step/model.safetensors.index.json"
    store.objects |= shards(tmp_path, "step/")
    store.versions |= {(key, store.version(3)): data if key == index else b"old" for key, data in store.objects.items()}
    store.objects[index] = b"{ being written"
    run = store.analyze(f"{store.scheme}://runs/{index}{store.selector}3")
    assert_reads(run, STATE)
    assert run.code == 0


def test_damage_in_an_old_version_is_found(store):
    store.objects["m.safetensors"] = MODEL
    for old in (MODEL[:-9], bytes(len(MODEL))):
        store.versions["m.safetensors", store.version(3)] = old
        assert store.analyze(f"{store.scheme}://runs/m.safetensors{store.selector}3").code == 1


def test_two_versions_are_two_files(store):
    store.objects["m.safetensors"] = MODEL
    store.versions["m.safetensors", store.version(3)] = save({name: value + 1 for name, value in STATE.items()})
    address = f"{store.scheme}://runs/m.safetensors"
    env = {name: str(value) for name, value in store.env.items()}
    for selector, is_same in [("", True), (f"{store.selector}3", False)]:
        command = [shutil.which(LENS), "diff", address, address + selector]
        done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=60)
        assert done.returncode == (0 if is_same else 1) and address + selector in done.stdout, done.stderr


def test_a_missing_version(store, client):
    store.objects |= {"m.safetensors": MODEL, "step/m.safetensors": MODEL}
    address = f"{store.scheme}://runs/m.safetensors{store.selector}3"
    assert "error" in client(store.env, fsspec_read, address)
    assert_stopped(store.analyze(address), 2, "no version 3" if store.scheme == "s3" else "no such generation")
    assert_stopped(store.analyze(f"{store.scheme}://runs/step/{store.selector}3"), 2)


def test_a_server_that_ignores_the_version(gcs):
    gcs.objects["m.safetensors"] = MODEL
    answer = gcs.google.answer

    def latest(request):
        request.target = request.target.replace("generation=3", "ignored=3")
        return answer(request)

    gcs.google.answer = latest
    assert_stopped(gcs.analyze("gs://runs/m.safetensors#3"), 2, "another version")


def test_a_signed_query_on_a_buckets_address(store):
    asked = []
    store.intercept = lambda *request: asked.append(request)
    for query in (
        f"X-Amz-Algorithm=AWS4-HMAC-SHA256&X-Amz-Credential={SECRET}&X-Amz-Signature={SECRET}",
        f"versionId=3&x-amz-security-token={SECRET}",
        f"x-goog-signature={SECRET}",
        f"GoogleAccessId=a&Expires=1&Signature={SECRET}",
    ):
        assert_stopped(store.analyze(f"{store.scheme}://runs/m.safetensors?{query}"), 2, "https:// address")
    assert_stopped(store.analyze(f"{store.scheme}://key:{SECRET}@runs/m.safetensors"), 2, "bucket name")
    assert not asked
