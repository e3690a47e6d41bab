import base64
import json
import os
import ssl
import sys

import pytest

from moorage_api.certificates import issue
from moorage_api.errors import MoorageError
from moorage_shim.kube.client import KubeClient
from moorage_shim.kube.credentials import Credentials
from moorage_shim.kube.errors import ForbiddenError, UnreachableError
from moorage_shim.kube.kubeconfig import load_config
from moorage_shim.kube.meta import Object

SECRET = "s3cr3t-t0ken"


async def reads(client):
    return (await client.get("/api/v1/namespaces/default", Object)).metadata.name == "default"


async def connects(kubeconfig):
    async with KubeClient.from_kubeconfig(kubeconfig) as client:
        return await reads(client)


def plugin(folder, status):
    """Prints the file `answer`, and counts its runs in the file `runs`."""
    (folder / "answer").write_text(json.dumps({"status": status}))
    script = (
        "import os; assert 'ExecCredential' in os.environ['KUBERNETES_EXEC_INFO'];"
        "os.chdir(os.environ['FOLDER']); open('runs', 'a').write('x'); print(open('answer').read())"
    )
    return {
        "exec": {
            "apiVersion": "client.authentication.k8s.io/v1",
            "command": sys.executable,
            "args": ["-c", script],
            "env": [{"name": "FOLDER", "value": str(folder)}],
        }
    }


async def test_a_client_certificate_is_read_inline_or_from_a_relative_file(shared_control_plane):
    plane = shared_control_plane
    pair = issue(plane.authority, "someone", groups=["system:masters"])
    inline = {
        "client-certificate-data": base64.b64encode(pair.certificate).decode(),
        "client-key-data": base64.b64encode(pair.key).decode(),
    }
    (plane.directory / "someone.crt").write_bytes(pair.certificate)
    (plane.directory / "someone.key").write_bytes(pair.key)
    files = {"client-certificate": "someone.crt", "client-key": "someone.key"}
    assert await connects(plane.write_kubeconfig("inline", inline))
    assert await connects(plane.write_kubeconfig("files", files))


@pytest.mark.parametrize("text", [None, b"", b"junk"])
async def test_a_certificate_file_that_is_of_no_use_is_named(shared_control_plane, tmp_path, text):
    path = tmp_path / "some.crt"
    if text is not None:
        path.write_bytes(text)
    with pytest.raises(MoorageError, match=r"client certificate and key .*some\.crt"):
        await connects(edited(shared_control_plane, {"client-certificate": str(path)}))
    with pytest.raises(MoorageError, match=r"certificate authority .*some\.crt"):
        await connects(edited(shared_control_plane, certificate_authority=str(path)))


@pytest.mark.parametrize(
    ("expiry", "runs"), [("2999-01-01T00:00:00Z", 1), ("2001-01-01T00:00:00Z", 2)]
)
async def test_a_plugin_runs_again_only_when_its_token_expires(
    shared_control_plane, tmp_path, expiry, runs
):
    user = plugin(tmp_path, {"token": shared_control_plane.token, "expirationTimestamp": expiry})
    kubeconfig = shared_control_plane.write_kubeconfig("plugin", user)
    async with KubeClient.from_kubeconfig(kubeconfig) as client:
        assert await reads(client)
        assert await reads(client)
    assert len((tmp_path / "runs").read_text()) == runs


async def test_a_plugin_may_issue_a_certificate(shared_control_plane, tmp_path):
    pair = issue(shared_control_plane.authority, "someone", groups=["system:masters"])
    status = {
        "clientCertificateData": pair.certificate.decode(),
        "clientKeyData": pair.key.decode(),
    }
    assert await connects(shared_control_plane.write_kubeconfig("plugin", plugin(tmp_path, status)))


async def test_a_broken_plugin_is_named_and_its_output_is_not_quoted(
    shared_control_plane, tmp_path
):
    kubeconfig = shared_control_plane.write_kubeconfig("plugin", plugin(tmp_path, SECRET))
    with pytest.raises(MoorageError, match="printed no ExecCredential") as caught:
        await connects(kubeconfig)
    assert SECRET not in str(caught.value)


async def test_the_service_account_token_may_rotate(shared_control_plane, tmp_path, monkeypatch):
    plane = shared_control_plane
    monkeypatch.delenv("KUBECONFIG", raising=False)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(plane.port))
    (tmp_path / "ca.crt").write_bytes(plane.ca_file.read_bytes())
    (tmp_path / "namespace").write_text("moorage")
    (tmp_path / "token").write_text("expired")
    async with KubeClient(load_config(None, tmp_path)) as client:
        assert client.config.namespace == "moorage"
        with pytest.raises(ForbiddenError):
            await reads(client)
        (tmp_path / "token").write_text(plane.token + "\n")
        assert await reads(client)


def edited(plane, user=(), **cluster):
    path = plane.write_kubeconfig("edited", {"token": plane.token, **dict(user)})
    config = json.loads(path.read_text())
    config["clusters"][0]["cluster"] |= {k.replace("_", "-"): v for k, v in cluster.items()}
    path.write_text(json.dumps(config))
    return path


async def test_it_acts_as_the_user_that_the_kubeconfig_names(shared_control_plane):
    extra = {"example.com/team": ["a", "b"]}
    user = {"as": "mia", "as-uid": "7", "as-groups": ["ml", "web"], "as-user-extra": extra}
    async with KubeClient.from_kubeconfig(edited(shared_control_plane, user)) as client:
        review = await client.create("/apis/authentication.k8s.io/v1/selfsubjectreviews", {})
    groups = ["ml", "web", "system:authenticated"]
    seen = json.loads(review)["status"]["userInfo"]
    assert seen == {"username": "mia", "uid": "7", "groups": groups, "extra": extra}


@pytest.mark.parametrize("scheme", ["http", "socks5"])
async def test_it_goes_through_the_proxy_url(shared_control_plane, relay, scheme):
    assert await connects(edited(shared_control_plane, proxy_url=f"{scheme}://{relay.address}"))
    assert relay.connections == 1


async def test_the_certificate_is_checked_against_tls_server_name(shared_control_plane):
    assert await connects(edited(shared_control_plane, tls_server_name="127.0.0.1"))
    with pytest.raises(UnreachableError, match="not valid for 'another"):
        await connects(edited(shared_control_plane, tls_server_name="another.example"))


async def test_an_unknown_authority_is_trusted_only_if_the_kubeconfig_says_so(shared_control_plane):
    unknown = {"certificate_authority_data": ""}
    with pytest.raises(UnreachableError, match="certificate verify failed"):
        await connects(edited(shared_control_plane, **unknown))
    assert await connects(edited(shared_control_plane, insecure_skip_tls_verify=True, **unknown))


def test_authorities_without_the_newer_extensions_are_trusted(shared_control_plane, monkeypatch):
    create = ssl.create_default_context

    def as_in_python_3_13(**options):
        context = create(**options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    monkeypatch.setattr(ssl, "create_default_context", as_in_python_3_13)
    tls = Credentials(load_config(shared_control_plane.kubeconfig)).tls
    assert tls.verify_mode == ssl.CERT_REQUIRED
    assert not tls.verify_flags & ssl.VERIFY_X509_STRICT


async def test_listed_files_are_merged_and_the_first_to_say_a_thing_decides(
    shared_control_plane, tmp_path, monkeypatch
):
    plane = shared_control_plane
    context = {"name": "mine", "context": {"cluster": "throwaway", "user": "me", "namespace": "ml"}}
    later = json.loads(plane.write_kubeconfig("me", {"token": "outdated"}).read_text())
    documents = {
        "context": {"current-context": "mine", "contexts": [context]},
        "empty": None,
        "user": {"users": [{"name": "me", "user": {"tokenFile": "token"}}]},
        "later": later,
    }
    for name, document in documents.items():
        (tmp_path / name).mkdir()
        (tmp_path / name / "config").write_text(json.dumps(document))
    (tmp_path / "user/token").write_text(plane.token)
    listed = [str(tmp_path / name / "config") for name in ("missing", *documents)]
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(listed))
    assert load_config(None).namespace == "ml"
    assert await connects(None)


async def test_a_token_serves_while_the_token_file_beside_it_is_missing(shared_control_plane):
    user = {"token": shared_control_plane.token, "tokenFile": "missing"}
    assert await connects(shared_control_plane.write_kubeconfig("both", user))


CLEAN = f"""\
clusters:
- name: c
  cluster: {{server: "https://127.0.0.1:1"}}
users:
- name: u
  user:
    token: {SECRET}
contexts:
- name: x
  context: {{cluster: c, user: u}}
current-context: x
"""


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n").encode(),
        f"---\n{CLEAN}---\n".encode(),
    ],
    ids=["bom", "utf-16", "crlf", "markers"],
)
def test_a_kubeconfig_reads_the_same_however_it_was_saved(tmp_path, saved):
    (tmp_path / "config").write_bytes(saved)
    assert load_config(tmp_path / "config").user.token == SECRET


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no clusters"),
        (CLEAN.replace(f"token: {SECRET}", f"token: {SECRET}: ["), "not valid YAML at line 7"),
        (CLEAN.replace("current-context: x", 'current-context: ""'), "current-context is not set"),
        (CLEAN.replace("current-context: x", "current-context: y"), "'y' is missing"),
        (CLEAN.replace("cluster: c,", "cluster: d,"), "'d' is missing"),
        (CLEAN.replace("https://", ""), "must be like https://HOST"),
        ("clusters: 3\ncontexts: 4", "must be lists"),
        (CLEAN.replace("{server", "{proxy-url: 'ftp://a', server"), "proxy-url must be like"),
        (CLEAN.replace("token:", "as-groups: [a]\n    token:"), "need a user in `as`"),
        (CLEAN + "size: " + "9" * 5000, "a number"),
        ("#" * (5 << 20), "larger than 4 MiB"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_kubeconfig_gets_one_line_without_secrets(tmp_path, text, cause):
    (tmp_path / "config").write_text(text)
    with pytest.raises(MoorageError, match=cause) as caught:
        load_config(tmp_path / "config")
    assert SECRET not in str(caught.value)
    assert "\n" not in str(caught.value)
