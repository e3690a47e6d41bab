import pytest
import yaml

from moorage_cli import __version__
from moorage_cli.subcommands import load_command
from scripts import render_manifest
from tests.support import chart

EVERYTHING_ON = {
    "queues": "  # an indented first line\npartitions: []\n",
    "admissionConfig": "waitForPodsReady: {}",
    "namespaces": ["a", "b"],
    "schedulerNames": ["yunikorn", "moorage"],
    "http": {"tokenSecret": "token"},
    "serviceMonitor": {"enabled": True, "labels": {"release": "prometheus"}},
    "nodeSelector": {"role": "system"},
    "tolerations": [{"operator": "Exists"}],
    "image": {"pullSecrets": [{"name": "registry"}]},
}
variants = pytest.mark.parametrize(
    "values", [{}, EVERYTHING_ON, {"shadow": True}], ids=["defaults", "everything", "shadow"]
)


def of_kind(objects, *kinds):
    return [item for (kind, _), item in objects.items() if kind in kinds]


@variants
def test_the_chart_passes_helm_lint(values):
    assert "0 chart(s) failed" in chart.helm("lint", "--strict", chart.CHART, values=values)


@variants
def test_every_container_is_locked_down_probed_and_given_arguments_that_exist(values):
    for deployment in of_kind(chart.render(**values), "Deployment"):
        pod = deployment["spec"]["template"]["spec"]
        assert pod["securityContext"]["runAsNonRoot"]
        assert "schedulerName" not in pod  # It cannot schedule itself.
        for container in pod["containers"]:
            assert container["securityContext"]["readOnlyRootFilesystem"]
            assert container["resources"]["requests"]
            assert {"readinessProbe", "livenessProbe"} <= container.keys()
            command, *arguments = container["args"]
            known = {name for option in load_command(command).params for name in option.opts}
            assert {argument.partition("=")[0] for argument in arguments} <= known


def test_a_shadow_has_no_right_to_write_and_no_webhook():
    objects = chart.render(shadow=True)
    rules = [rule for role in of_kind(objects, "Role", "ClusterRole") for rule in role["rules"]]
    assert {verb for rule in rules for verb in rule["verbs"]} == {"list", "watch"}
    assert not of_kind(objects, "MutatingWebhookConfiguration", "ValidatingWebhookConfiguration")


def test_files_reach_their_config_maps_unchanged():
    objects = chart.render(**EVERYTHING_ON)
    assert objects["ConfigMap", "yunikorn-configs"]["data"] == {
        "queues.yaml": EVERYTHING_ON["queues"]
    }
    assert objects["ConfigMap", "moorage-admission"]["data"] == {
        "config.yaml": EVERYTHING_ON["admissionConfig"]
    }


def test_the_service_monitor_scrapes_both_containers_of_every_replica():
    objects = chart.render(**EVERYTHING_ON)
    monitor, service = objects["ServiceMonitor", "moorage"], objects["Service", "moorage-replicas"]
    assert monitor["metadata"]["labels"]["release"] == "prometheus"
    labels = service["metadata"]["labels"]
    assert monitor["spec"]["selector"]["matchLabels"].items() <= labels.items()
    ports = [port["name"] for port in service["spec"]["ports"]]
    assert [endpoint["port"] for endpoint in monitor["spec"]["endpoints"]] == ports


def test_the_rendered_manifest_matches_the_chart():
    def objects(text):  # Versions of helm differ in their blank lines.
        return list(filter(None, yaml.safe_load_all(text)))

    committed = render_manifest.MANIFEST.read_text()
    assert objects(committed) == objects(render_manifest.render()), "run `make manifest`"


def test_the_chart_names_this_version():
    assert yaml.safe_load((chart.CHART / "Chart.yaml").read_text())["appVersion"] == __version__


def test_the_manual_says_what_to_do_about_each_alert():
    [group] = yaml.safe_load((chart.CHART.parent / "monitoring/alerts.yaml").read_text())["groups"]
    manual = (chart.CHART.parents[1] / "docs/operations.md").read_text()
    assert [rule["alert"] for rule in group["rules"] if f"`{rule['alert']}`" not in manual] == []
