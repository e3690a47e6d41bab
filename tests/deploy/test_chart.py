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
    "ownNamespace": "yunikorn",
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
        assert not {"runAsUser", "runAsGroup"} & pod["securityContext"].keys()  # OpenShift's to set
        assert "schedulerName" not in pod  # It cannot schedule itself.
        for name, container in chart.containers(deployment).items():
            assert container["securityContext"]["readOnlyRootFilesystem"]
            assert container["resources"]["requests"]
            assert name == "token" or {"readinessProbe", "livenessProbe"} <= container.keys()
            assert "0.0.0.0" not in str(container["args"])  # An IPv6 cluster could not reach it.
            command, *arguments = container["args"]
            known = {name for option in load_command(command).params for name in option.opts}
            assert {argument.partition("=")[0] for argument in arguments} <= known


def test_a_shadow_has_no_right_to_write_but_its_own_token_and_no_webhook():
    objects = chart.render(shadow=True)
    rules = [rule for role in of_kind(objects, "Role", "ClusterRole") for rule in role["rules"]]
    [writes] = [rule for rule in rules if set(rule["verbs"]) - {"get", "list", "watch"}]
    assert (writes["resources"], writes["resourceNames"]) == (["secrets"], ["moorage-http"])
    assert not of_kind(objects, "MutatingWebhookConfiguration", "ValidatingWebhookConfiguration")


@pytest.mark.parametrize(
    ("http", "secret"),
    [({}, "moorage-http"), ({"tokenSecret": "ours"}, "ours"), ({"anonymous": True}, None)],
)
def test_the_core_and_prometheus_agree_on_the_token(http, secret):
    objects = chart.render(http=http, serviceMonitor={"enabled": True})
    containers = chart.containers(objects["Deployment", "moorage"])
    demanded = "--http-token-file=/etc/moorage/http/token" in containers["core"]["args"]
    assert demanded == bool(secret)
    scrape = objects["ServiceMonitor", "moorage"]["spec"]["endpoints"][0]
    assert scrape.get("authorization", {}).get("credentials", {}).get("name") == secret
    assert ("token" in containers) == (("Secret", "moorage-http") in objects) == (not http)


def test_no_rendered_secret_holds_anything():
    secrets = of_kind(chart.render(), "Secret")
    assert {key for secret in secrets for key in secret} == {"apiVersion", "kind", "metadata"}


@variants
def test_grpc_which_has_no_token_never_leaves_the_pod(values):
    deployment = chart.render(**values)["Deployment", "moorage"]
    assert "--listen=127.0.0.1:9090" in chart.containers(deployment)["core"]["args"]
    assert "hostNetwork" not in deployment["spec"]["template"]["spec"]


def test_on_openshift_it_may_own_workloads_with_no_value_set():
    role = chart.render("--api-versions=security.openshift.io/v1")["ClusterRole", "moorage"]
    assert any("jobs/finalizers" in rule["resources"] for rule in role["rules"])


def test_the_queue_file_is_stored_and_checked_in_its_own_namespace():
    objects = chart.render(**EVERYTHING_ON)
    assert objects["ConfigMap", "yunikorn-configs"]["metadata"]["namespace"] == "yunikorn"
    [hook] = objects["ValidatingWebhookConfiguration", "moorage-webhook"]["webhooks"]
    assert list(hook["namespaceSelector"]["matchLabels"].values()) == ["yunikorn"]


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


def test_the_charts_rules_follow_the_list_of_kinds_and_have_no_wildcard():
    committed = render_manifest.KIND_RULES.read_text()
    assert committed == render_manifest.kind_rules(), "run `make manifest`"
    assert "*" not in str(chart.render()["ClusterRole", "moorage"]["rules"])


def test_the_chart_names_this_version():
    assert yaml.safe_load((chart.CHART / "Chart.yaml").read_text())["appVersion"] == __version__


def test_the_manual_says_what_to_do_about_each_alert():
    [group] = yaml.safe_load((chart.CHART.parent / "monitoring/alerts.yaml").read_text())["groups"]
    manual = (chart.CHART.parents[1] / "docs/operations.md").read_text()
    assert [rule["alert"] for rule in group["rules"] if f"`{rule['alert']}`" not in manual] == []
