"""`moorage snapshot` names what is wrong, and never waits on it."""

import pytest

from tests.support import run_moorage


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--bogus"], "No such option"),
        (["--tls-ca=ca.pem"], "--tls-ca does not apply"),
        (["--kubeconfig", "absent.conf"], "absent.conf"),
    ],
)
def test_the_cause_is_named_and_the_cores_tls_settings_are_not_used(tmp_path, arguments, cause):
    out = tmp_path / "cluster.json"
    result = run_moorage("snapshot", "-o", out, *arguments, env={"MOORAGE_TLS_KEY": "absent.pem"})
    assert result.returncode != 0
    assert cause in result.stderr
    assert not out.exists()
