from unittest.mock import Mock

import grpc
import pytest

from moorage_api.address import Address
from moorage_api.certificates import issue, new_authority
from moorage_api.channel import CoreError
from moorage_api.client import validate_config
from moorage_api.errors import MoorageError
from moorage_api.tls import TlsFiles
from moorage_core.server.core import Settings, serve
from moorage_core.server.listener import listen
from tests.core.server.clients import client_of, until
from tests.core.server.si.manager import manager_of


@pytest.fixture
def files(tmp_path):
    """Writes one end's files. Writing the same end again is a rotation."""

    def write(name, authority, trusts=None):
        pair = issue(authority, name, hosts=["127.0.0.1"])
        paths = [tmp_path / f"{name}.{suffix}" for suffix in ("ca", "crt", "key")]
        contents = ((trusts or authority).certificate, pair.certificate, pair.key)
        for path, content in zip(paths, contents, strict=True):
            path.write_bytes(content)
        return TlsFiles(*paths)

    return write


async def accepts(core, tls):
    try:
        return await validate_config(core.grpc_address, "", tls=tls) == ""
    except CoreError:
        return False


async def test_tls_serves_clients_that_trust_it_and_no_plain_ones(files):
    server = files("core", new_authority("ours"))
    stranger = files("stranger", new_authority("theirs"))
    async with serve(Settings(tls=TlsFiles(None, server.cert, server.key))) as core:
        async with client_of(core, "any-name", tls=TlsFiles(server.ca)) as client:
            await client.sync()
        assert not await accepts(core, None)
        assert not await accepts(core, TlsFiles(stranger.ca))


async def test_a_plain_client_is_told_that_the_core_may_want_tls(files):
    async with serve(Settings(tls=files("core", new_authority("ours")))) as core:
        with pytest.raises(CoreError, match="give --tls-ca"):
            await validate_config(core.grpc_address, "")


async def test_mutual_tls_demands_a_certificate_from_its_own_authority(files):
    ours = new_authority("ours")
    server = files("core", ours)
    async with serve(Settings(tls=server)) as core:
        assert await accepts(core, files("shim", ours))
        assert not await accepts(core, TlsFiles(server.ca))
        assert not await accepts(core, files("stranger", new_authority("theirs"), trusts=ours))


async def test_a_certificate_opens_only_the_cluster_that_it_names(files):
    ours = new_authority("ours")
    east, west = files("east", ours), files("west", ours)
    async with (
        serve(Settings(tls=files("core", ours))) as core,
        client_of(core, "east", tls=east) as owner,
    ):
        with pytest.raises(CoreError, match="does not name cluster 'east'"):
            async with client_of(core, "east", tls=west):
                pass
        with pytest.raises(grpc.aio.AioRpcError, match="does not name cluster 'east'"):
            async with manager_of(core, rm="east", tls=west):
                pass
        await owner.set_up()
        await owner.sync()


async def test_a_certificate_cannot_write_to_another_managers_streams(files):
    ours = new_authority("ours")
    async with (
        serve(Settings(tls=files("core", ours))) as core,
        manager_of(core, rm="east", tls=files("east", ours)),
        manager_of(core, rm="east", tls=files("west", ours), register=False) as other,
    ):
        await other.send("Node", nodes=[{"nodeID": "n1", "action": "CREATE"}])
        assert (await until(lambda: other.error)).code() is grpc.StatusCode.PERMISSION_DENIED


async def test_rotated_certificates_are_picked_up_by_both_ends(files):
    old, new = new_authority("old"), new_authority("new")
    shim = files("shim", old)
    async with (
        serve(Settings(tls=files("core", old))) as core,
        client_of(core, "shim", tls=shim) as connected,
    ):
        files("core", new)
        assert not await accepts(core, shim)
        files("shim", new)
        assert await accepts(core, shim)
        await connected.set_up()
        await connected.sync()


async def test_half_a_rotation_leaves_the_old_certificate_in_force(files):
    ours = new_authority("ours")
    server = files("core", ours)
    async with serve(Settings(tls=server)) as core:
        server.key.write_bytes(issue(ours, "core").key)
        assert await accepts(core, files("shim", ours))


async def test_files_with_a_byte_order_mark_and_crlf_work_like_clean_ones(files):
    ours = new_authority("ours")
    server, shim = files("core", ours), files("shim", ours)
    for path in (server.ca, server.cert, server.key, shim.ca, shim.cert, shim.key):
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    async with serve(Settings(tls=server)) as core:
        assert await accepts(core, shim)


def test_bad_files_are_named_and_their_content_is_not(files):
    good = files("core", new_authority("ours"))
    other = files("other", new_authority("theirs"))
    for bad, cause in [
        (TlsFiles(good.ca.with_name("missing")), "missing: cannot be read"),
        (TlsFiles(good.key), "core.key holds no PEM certificate"),
        (TlsFiles(None, good.cert, other.key), "not a PEM certificate and its unencrypted key"),
    ]:
        with pytest.raises(MoorageError, match=cause):
            bad.read()
    with pytest.raises(MoorageError, match="together"):
        TlsFiles(cert=good.cert)
    assert "PRIVATE" not in repr(good.read())


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "192.0.2.1", "core.example"])
def test_a_listener_beyond_loopback_needs_tls_or_the_insecure_flag(host, files):
    server, address = Mock(), Address(host, 1)
    with pytest.raises(MoorageError, match="without TLS"):
        listen(server, address, None, insecure=False)
    assert not server.method_calls
    listen(server, address, None, insecure=True)
    listen(server, address, files("core", new_authority("ours")), insecure=False)
    assert [call[0] for call in server.method_calls] == ["add_insecure_port", "add_secure_port"]
