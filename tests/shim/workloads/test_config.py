import textwrap

import pytest
import yaml
from structlog.testing import capture_logs

from moorage_api.errors import MoorageError
from moorage_shim.workloads.config import load, parse
from moorage_shim.workloads.settings import Readiness, Settings

HEADER = "apiVersion: config.kueue.x-k8s.io/v1beta2\nkind: Configuration\n"
OLD_HEADER = HEADER.replace("v1beta2", "v1beta1")
FILE = HEADER + textwrap.dedent("""\
    health: {healthProbeBindAddress: ":8081"}
    waitForPodsReady:
      timeout: 1m30s
      requeuingStrategy: {backoffLimitCount: 0, timestamp: Creation}
    """)
CONFIG_MAP = "kind: ConfigMap\ndata:\n  controller_manager_config.yaml: |\n" + textwrap.indent(
    FILE, "    "
)


@pytest.mark.parametrize(
    "content",
    [
        FILE.encode(),
        FILE.replace("\n", "\r\n").encode("utf-8-sig"),
        FILE.encode("utf-16"),
        FILE.replace("1m30s", "90").replace("Count: 0", "Count: '0'").encode(),
        CONFIG_MAP.encode(),
        f"kind: Namespace\n---\nkind: ConfigMap\n---\n{CONFIG_MAP}".encode(),
        yaml.safe_dump({"kind": "List", "items": [yaml.safe_load(CONFIG_MAP)]}).encode(),
        yaml.safe_dump({"managerConfig": {"controllerManagerConfigYaml": FILE}}).encode(),
    ],
)
def test_the_file_reads_the_same_however_it_was_saved(content):
    wanted = Readiness(timeout=90, recovery_timeout=90, backoff_limit=0, keeps_place=True)
    assert parse(content) == Settings(readiness=wanted)


@pytest.mark.parametrize(
    ("text", "readiness"),
    [
        (HEADER, Readiness(1800, 1800, False, 60, 3600, None)),
        (HEADER + "waitForPodsReady: {recoveryTimeout: 0s}", Readiness(recovery_timeout=0)),
        (HEADER + "featureGates: {DisableWaitForPodsReady: true}", None),
        (OLD_HEADER + "waitForPodsReady: {timeout: 1m}", None),
        (OLD_HEADER + "waitForPodsReady: {enable: true}", Readiness(300, 300, True)),
    ],
)
def test_each_version_has_its_own_defaults(text, readiness):
    assert parse(text.encode()).readiness == readiness


def test_unsupported_settings_are_reported(tmp_path):
    (path := tmp_path / "kueue.yaml").write_text(
        HEADER
        + "multiKueue: {origin: x}\nintegrations: {frameworks: [batch/job, ray.io/rayservice]}"
    )
    with capture_logs() as logs:
        assert "job" in load(path).job_kinds
    assert [line["setting"] for line in logs] == [
        "multiKueue",
        "integrations.frameworks: ray.io/rayservice",
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            FILE.replace("timeout:", "timout:"),
            "kueue.yaml:5: unknown key 'timout'; did you mean 'timeout'",
        ),
        (FILE.replace("waitForPodsReady", "waitForPodReady"), "did you mean 'waitForPodsReady'"),
        (CONFIG_MAP.replace("1m30s", "soon"), "kueue.yaml:8: timeout cannot be 'soon'"),
        (FILE.replace("Count: 0", "Count: -1"), "kueue.yaml:6: backoffLimitCount must be"),
        ("kind: ClusterQueue", "neither a Kueue Configuration"),
        ("", "neither a Kueue Configuration"),
    ],
)
def test_a_mistake_is_named_with_its_line(tmp_path, text, message):
    (path := tmp_path / "kueue.yaml").write_text(text)
    with pytest.raises(MoorageError, match=message):
        load(path)


def test_a_missing_file_is_one_clear_error(tmp_path):
    with pytest.raises(MoorageError, match=r"cannot be read: No such file"):
        load(tmp_path / "absent.yaml")


@pytest.mark.parametrize(
    ("text", "strategies"),
    [
        ("fairSharing: {preemptionStrategies: [LessThanInitialShare]}", (1,)),
        ("fairSharing: {}", (0, 1)),
        ("apiVersion: config.kueue.x-k8s.io/v1beta1\nfairSharing: {enable: true}", (0, 1)),
        ("apiVersion: config.kueue.x-k8s.io/v1beta1\nfairSharing: {}", ()),
    ],
)
def test_fair_sharing_is_read_in_both_versions(text, strategies):
    settings = parse(text.encode())
    assert (settings.fair_strategies, settings.unsupported) == (strategies, ())


def test_admission_fair_sharing_is_read_and_strategies_out_of_order_are_refused():
    text = b"admissionFairSharing: {usageHalfLifeTime: 2h, resourceWeights: {cpu: 0.5}}"
    past = parse(text).admission_fair_sharing
    assert (past.half_life, past.sampling_interval, past.resource_weights) == (
        7200,
        300,
        {"cpu": 0.5},
    )
    with pytest.raises(MoorageError, match="in this order"):
        parse(b"fairSharing: {preemptionStrategies: [LessThanInitialShare, LessThanInitialShare]}")
