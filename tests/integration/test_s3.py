"""S3 against MinIO, and against a mock that checks each signature with botocore. Every endpoint is on loopback."""

import json
import socket
import ssl
import subprocess
import time

import boto3
import pytest
from aws_mock import ADDRESS, AWKWARD_KEYS, MODEL, ROLES, STATE, element, keys, serving, temporary, variables
from servers import minio_server
from support import assert_reads


@pytest.fixture
def aws(tmp_path):
    with serving(tmp_path) as world:
        yield world


def assert_fails(run, code, *words):
    assert run.code == code, run.stderr
    for word in words:
        assert word in run.stdout + run.stderr


@pytest.mark.parametrize("key", [*AWKWARD_KEYS, "a//b", "a/../k", "/k"])
def test_awkward_keys(aws, key):
    aws.objects = {f"{key}.safetensors": MODEL}
    assert_reads(aws.lens(f"s3://runs/{key}.safetensors", **variables("env")), STATE)


@pytest.mark.parametrize("encodes", [True, False])
def test_paged_listing(aws, encodes):
    aws.encodes = encodes
    aws.objects = {"a b+&é/": b"", "a b+&é/logs/x": b"x", "a b+&é-2/other.safetensors": MODEL}
    aws.add_shards("a b+&é/", "x +&%41-{}-of-00003.safetensors")
    run = aws.lens("s3://runs/a b+&é", **variables("env"))
    assert_reads(run, STATE)
    pages = [path for path in aws.paths if path.endswith("prefix=a%20b%2B%26%C3%A9%2F")]
    assert run.code == 0 and len(pages) == 6


def test_folder_without_permission_to_list(aws):
    aws.may_list = False
    aws.add_shards("step/")
    run = aws.lens("s3://runs/step/", **variables("env"))
    assert_reads(run, STATE)
    assert run.code == 0
    assert_fails(aws.lens("s3://runs/step", **variables("env")), 4, "AccessDenied", "end in a slash")


def test_a_listing_that_breaks_off_is_asked_for_again(aws):
    aws.add_shards("step/")
    for fault in ["<ListBucketResult><Contents>", element("Error", Code="InternalError")]:
        faults = [(200, fault)]
        aws.policy = lambda request, left=faults: left.pop() if left and "prefix" in request.query else None
        assert_reads(aws.lens("s3://runs/step/"), STATE)
        assert not faults


def test_variables(aws):
    aws.assert_signed_by("temp", **variables("temp"), AWS_SESSION_TOKEN="s3cr3t+temp")
    assert_fails(aws.lens(AWS_ACCESS_KEY_ID="env"), 4, "no secret access key")
    wrong = variables("env") | {"AWS_SECRET_ACCESS_KEY": "s3cr3t"}
    assert_fails(aws.lens(**wrong), 4, "SignatureDoesNotMatch", "from the environment")


def test_profiles(aws):
    aws.write(".aws/credentials", f"[default]\n{keys('usual')}[team]\n{keys('temp')}aws_session_token=s3cr3t+temp\n")
    aws.write(".aws/config", f"[profile other]\n{keys('config')}")
    aws.assert_signed_by("usual")
    aws.assert_signed_by("temp", AWS_PROFILE="team")
    aws.assert_signed_by("config", AWS_PROFILE="other")
    assert_fails(aws.lens(AWS_PROFILE="typo"), 4, "'typo'")
    assert_fails(aws.lens(AWS_CONFIG_FILE=aws.write("broken", "[default]\ns3cr3t\n")), 4, "broken:2")


def test_credential_process(aws):
    aws.write(".aws/config", """[default]\ncredential_process = "get keys" 'a  b' $HOME c\\ d\n""")
    assert_fails(aws.lens(), 4, "'get keys'", "not installed")
    aws.program("get keys", json.dumps(temporary("temp")))
    aws.assert_signed_by("temp")
    assert (aws.home / "arguments").read_text() == "a  b\n$HOME\nc d\n"
    for output, status, word in [
        ("s3cr3t", 3, "status 3"),
        ("s3cr3t", 0, "JSON"),
        ('{"Version": 1}', 0, "AccessKeyId"),
    ]:
        aws.program("get keys", output, status)
        assert_fails(aws.lens(), 4, word)


@pytest.mark.parametrize("setting", ["role_arn", "sso_role_name", "login_session"])
def test_aws_cli(aws, setting):
    aws.write(".aws/config", f"[profile team]\n{setting} = x\n{keys('config')}")
    assert_fails(aws.lens(AWS_PROFILE="team"), 4, "needs the AWS CLI")
    aws.program("aws", json.dumps(temporary("temp")))
    aws.assert_signed_by("temp", AWS_PROFILE="team")
    assert (aws.home / "arguments").read_text().replace(
        "\n", " "
    ) == "configure export-credentials --profile team --format process "


def test_web_identity(aws):
    env = aws.offer_web_identity()
    aws.assert_signed_by("temp-web", **env)
    aws.write(".aws/config", f"[default]\nrole_arn = {env['AWS_ROLE_ARN']}\nweb_identity_token_file = ~/jwt\n")
    aws.assert_signed_by("temp-web", AWS_ENDPOINT_URL_STS=env["AWS_ENDPOINT_URL_STS"])
    aws.write("jwt", "s3cr3t-stale")
    assert_fails(aws.lens(**env), 4, "InvalidIdentityToken")
    (aws.home / "jwt").unlink()
    assert_fails(aws.lens(**env), 4, "cannot be read")


@pytest.mark.parametrize("page", ["<html>Sign in</html>", '{"AccessKeyId": "te', "<Credentials><AccessKeyId>a"])
def test_an_unreadable_answer_is_no_refusal_of_credentials(aws, page):
    sources = {
        "/sts": aws.offer_web_identity(),
        "/task": aws.offer_container(),
        ROLES + "trainer": aws.offer_instance(),
    }
    for path, env in sources.items():
        aws.services[path] = lambda _: (200, page)
        assert_fails(aws.lens(**env), 2, "no readable answer")


def test_container_role(aws):
    env = aws.offer_container()
    aws.assert_signed_by("temp-container", **env)
    env["AWS_CONTAINER_AUTHORIZATION_TOKEN"] = "wrong"
    assert_fails(aws.lens(**env), 4, "status 401")
    aws.assert_signed_by("temp-container", **env, AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE=aws.write("token", "s3cr3t"))


def test_instance_role(aws):
    aws.assert_signed_by("temp-instance", **aws.offer_instance())
    env = aws.offer_instance(token=None)
    aws.assert_signed_by("temp-instance", **env)
    assert_fails(aws.lens(**env, AWS_EC2_METADATA_V1_DISABLED="true"), 4, "No AWS credentials were found")


def test_silent_instance_metadata(aws):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        endpoint = f"http://127.0.0.1:{silent.getsockname()[1]}"
        aws.policy = lambda _: None
        aws.assert_signed_by(None, AWS_EC2_METADATA_DISABLED="false", AWS_EC2_METADATA_SERVICE_ENDPOINT=endpoint)


def test_each_source_outranks_the_one_before(aws):
    env = aws.offer_instance()
    aws.assert_signed_by("temp-instance", **env)
    env |= aws.offer_container()
    aws.assert_signed_by("temp-container", **env)
    aws.write(".aws/config", f"[default]\n{keys('config')}")
    aws.assert_signed_by("config", **env)
    aws.program("get", json.dumps(temporary("temp-process")))
    aws.write(".aws/config", f"[default]\n{keys('config')}credential_process = get\n")
    aws.assert_signed_by("temp-process", **env)
    aws.write(".aws/credentials", f"[default]\n{keys('file')}")
    aws.assert_signed_by("file", **env)
    env |= aws.offer_web_identity()
    aws.assert_signed_by("temp-web", **env)
    aws.program("aws", json.dumps(temporary("temp-role")))
    aws.write(".aws/config", "[default]\nrole_arn = x\n")
    aws.assert_signed_by("temp-role", **env)
    aws.assert_signed_by("env", **env, **variables("env"), AWS_PROFILE="default")


def test_no_credentials(aws):
    assert_fails(aws.lens(), 4, "No AWS credentials were found")
    assert_fails(aws.lens("s3://runs/step/"), 4, "No AWS credentials were found")
    assert_fails(aws.lens(ADDRESS, "--anon", **aws.offer_container(), **aws.offer_instance()), 4, "because of --anon")
    assert all(path.startswith("/runs") for path in aws.paths)
    aws.policy = lambda _: None
    assert_reads(aws.lens(ADDRESS, "--anon", **variables("env")), STATE)
    assert set(aws.signers) == {None}


def test_anon_needs_no_profile(aws):
    aws.policy = lambda _: None
    for env in [{"AWS_PROFILE": "typo"}, {"AWS_CONFIG_FILE": aws.write("broken", "s3cr3t\n"), "AWS_PROFILE": "team"}]:
        assert aws.lens(**env).code == 4
        run = aws.lens(ADDRESS, "--anon", **env)
        assert_reads(run, STATE)
        assert "ignored because of --anon" in run.stderr
    aws.write(".aws/config", "[profile team]\ns3 =\n  addressing_style = virtual\n")
    aws.write(".aws/credentials", "s3cr3t\n")
    env = {"AWS_PROFILE": "team", "AWS_ENDPOINT_URL": f"http://localhost:{aws.server_port}", "http_proxy": aws.url}
    assert_reads(aws.lens(ADDRESS, "--anon", **env), STATE)
    assert aws.paths[-1].startswith("http://runs.localhost")


def test_renewal_before_expiry(aws):
    issued = iter([temporary("temp-1", "Token", seconds=2), temporary("temp-2", "Token")])
    aws.policy = lambda request: time.sleep(1.2) if request.key == "temp-1" else None
    assert_reads(aws.lens(**aws.offer_container(lambda: next(issued))), STATE)
    assert aws.signers[0] == "temp-1" and set(aws.signers[1:]) == {"temp-2"}


def test_renewal_after_expired_token(aws):
    aws.add_shards("step/")
    issued = iter([temporary("temp-1", "Token"), temporary("temp-2", "Token")])
    aws.policy = lambda r: r.error(400, "ExpiredToken") if r.key == "temp-1" and "-of-" in r.path else None
    assert_reads(aws.lens("s3://runs/step/", **aws.offer_container(lambda: next(issued))), STATE)
    assert aws.paths.count("/task") == 2
    run = aws.lens("s3://runs/step/", **variables("temp-1"), AWS_SESSION_TOKEN="s3cr3t+temp-1")
    assert_fails(run, 4, "ExpiredToken", "Log in again")


@pytest.mark.parametrize("named_in", ["header", "body", "HEAD"])
@pytest.mark.parametrize("address", [ADDRESS, "s3://runs/step/"])
def test_region_is_learnt_once(aws, named_in, address):
    def policy(request):
        if request.region == "eu-west-3":
            return None
        refused.append(request.command)
        if named_in == "body":
            return request.error(400, "AuthorizationHeaderMalformed", Region="eu-west-3")
        is_named = named_in in ("header", request.command)
        return *request.error(301, "PermanentRedirect"), ("x-amz-bucket-region", "eu-west-3" if is_named else "")

    refused, aws.policy = [], policy
    aws.add_shards("step/")
    assert_reads(aws.lens(address, **variables("env")), STATE)
    assert refused.count("GET") == 1


def test_clock_skew(aws):
    aws.skew = 7200
    aws.assert_signed_by("env", **variables("env"))


def test_requester_pays(aws):
    aws.policy = lambda r: None if r.headers["x-amz-request-payer"] == "requester" else r.error(403, "AccessDenied")
    assert_fails(aws.lens(**variables("env")), 4, "--requester-pays")
    assert_reads(aws.lens(ADDRESS, "--requester-pays", **variables("env")), STATE)


def test_missing_and_archived(aws):
    assert_fails(aws.lens("s3://walks/m", **variables("env")), 2, "NoSuchBucket")
    assert_fails(aws.lens("s3://runs/typo", **variables("env")), 2, "NoSuchKey")
    assert_fails(aws.lens("s3://key:s3cr3t@runs/m", **variables("env")), 2, "bucket name")
    aws.policy = lambda request: request.error(403, "InvalidObjectState")
    assert_fails(aws.lens(**variables("env")), 2, "InvalidObjectState", "restore-object")


def test_virtual_host(aws):
    # The mock also acts as the proxy, so that no name needs resolving.
    aws.write(".aws/config", "[default]\ns3 =\n  addressing_style = virtual\n")
    endpoint = f"localhost:{aws.server_port}"
    aws.assert_signed_by("env", **variables("env"), AWS_ENDPOINT_URL=f"http://{endpoint}", http_proxy=aws.url)
    assert {path.rpartition("/")[0] for path in aws.paths} == {f"http://runs.{endpoint}"}


def test_ca_bundle(aws):
    certificate, key = str(aws.home / "ca.pem"), str(aws.home / "key.pem")
    command = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=s3 -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*command.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    aws.socket, aws.url = context.wrap_socket(aws.socket, server_side=True), aws.url.replace("http", "https")
    assert_fails(aws.lens(**variables("env")), 2, "certificate")
    aws.assert_signed_by("env", **variables("env"), AWS_CA_BUNDLE=certificate)
    aws.write(".aws/config", "[default]\nca_bundle = ~/ca.pem\n")
    aws.assert_signed_by("env", **variables("env"))


@pytest.fixture
def minio(tmp_path):
    with minio_server(tmp_path) as url:
        yield url


def test_minio(aws, minio):
    session = boto3.Session("root", "s3cr3t/root", region_name="eu-west-3")
    client = session.client("s3", endpoint_url=minio)
    client.create_bucket(Bucket="runs")
    for key in AWKWARD_KEYS:
        aws.add_shards(f"{key}/", "x +%41-{}-of-00003.safetensors")
    for key, data in aws.objects.items():
        client.put_object(Bucket="runs", Key=key, Body=data)
    aws.url = minio
    for key in AWKWARD_KEYS:
        assert_reads(aws.lens(f"s3://runs/{key}", **variables("root")), STATE)

    client.put_bucket_versioning(Bucket="runs", VersioningConfiguration={"Status": "Enabled"})
    healthy, cut = (client.put_object(Bucket="runs", Key="v.safetensors", Body=body) for body in (MODEL, MODEL[:-9]))
    deleted = client.delete_object(Bucket="runs", Key="v.safetensors")

    def at(version):
        return aws.lens(f"s3://runs/v.safetensors?versionId={version}", **variables("root"))

    assert_reads(at(healthy["VersionId"]), STATE)
    assert at(cut["VersionId"]).code == 1
    for version in (deleted["VersionId"], "typo", "00000000-0000-4000-8000-000000000001"):
        assert_fails(at(version), 2, f"no version {version}")

    role = session.client("sts", endpoint_url=minio).assume_role(
        RoleArn="arn:aws:iam::1:role/r", RoleSessionName="test"
    )
    aws.program("get", json.dumps({"Version": 1} | role["Credentials"], default=str))
    aws.write(".aws/config", "[profile role]\ncredential_process = get\n")
    assert_reads(aws.lens(AWS_PROFILE="role"), STATE)
    assert_fails(aws.lens("s3://walks/m", **variables("root")), 2, "NoSuchBucket")
    assert_fails(aws.lens(**variables("stranger")), 4, "InvalidAccessKeyId")
    assert_fails(aws.lens(), 4, "No AWS credentials were found")
