"""The harness end to end. Each target gets a control plane of its own, as in a real run."""

import json

from tests.support import run_moorage


def test_the_pair_is_measured_beside_kube_scheduler_and_the_limit():
    targets = ["--target", "pair", "--target", "kube-scheduler", "--target", "limit"]
    done = run_moorage("bench", "burst", *targets, "--nodes", 10, "--pods", 30, "--json")
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)
    pods = {result["target"]: result["pods"] for result in report["results"]}
    assert pods == {"pair": 30, "kube-scheduler": 30, "limit": 30}
    assert report["environment"]["kubernetes"].startswith("v1.")
