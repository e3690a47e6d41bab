"""The API server's own record of what the chart's accounts asked for."""

import json

NAMESPACE = "audited"


def flags(directory):
    """Record the requests of every ServiceAccount in NAMESPACE, and no others."""
    rule = {"level": "Metadata", "userGroups": [f"system:serviceaccounts:{NAMESPACE}"]}
    policy = {"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": [rule]}
    (directory / "audit-policy.json").write_text(json.dumps(policy))
    return [
        f"--audit-policy-file={directory / 'audit-policy.json'}",
        f"--audit-log-path={directory / 'audit.log'}",
    ]


def requests(directory, decision):
    """Each (account, API group, resource, verb) for which RBAC said "allow" or "forbid"."""
    found = set()
    for line in (directory / "audit.log").read_text().split("\n")[:-1]:
        event = json.loads(line)
        target = event.get("objectRef")
        if target and event.get("annotations", {}).get("authorization.k8s.io/decision") == decision:
            resource = "/".join(filter(None, [target["resource"], target.get("subresource")]))
            account = event["user"]["username"].rpartition(":")[2]
            found.add((account, target.get("apiGroup", ""), resource, event["verb"]))
    return found
