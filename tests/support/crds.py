"""Installing custom resource definitions."""

from moorage_cli.cluster.crds import install


def schemaless(api_version, kind, scope="Namespaced"):
    """Stands for the CRD of an operator."""
    group, _, version = api_version.partition("/")
    plural, schema = (
        f"{kind.lower()}s",
        {"type": "object", "x-kubernetes-preserve-unknown-fields": True},
    )
    served = {"name": version, "served": True, "storage": True, "subresources": {"status": {}}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {
            "name": f"{plural}.{group}",
            "annotations": {"api-approved.kubernetes.io": "unapproved"},
        },
        "spec": {
            "group": group,
            "scope": scope,
            "names": {"kind": kind, "plural": plural},
            "versions": [served | {"schema": {"openAPIV3Schema": schema}}],
        },
    }


JOB_SET = schemaless("jobset.x-k8s.io/v1alpha2", "JobSet")


async def install_crds(api):
    """Make sure that Moorage's own CRDs and JobSet's are served. They stay for later tests."""
    await install(api, JOB_SET)


PROVISIONING_REQUEST = schemaless("autoscaling.x-k8s.io/v1", "ProvisioningRequest")
