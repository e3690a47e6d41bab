"""Reading a rig's engine through the views, with no server."""

from moorage_api.v1 import query_pb2 as pb
from moorage_core.query.applications import list_applications
from moorage_core.query.dry_run import dry_run
from moorage_core.query.explain import explain
from moorage_core.query.history import History
from tests.core.actions.admission.owner import Owner
from tests.core.engine.rig import Rig, resource


def finish(view, between=lambda: None):
    try:
        while True:
            next(view)
            between()
    except StopIteration as end:
        return end.value


class Read(Rig):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.history = History(self.engine)
        self.engine.tap = self.history.note

    def _checked(self):
        seen = len(self.decisions)
        super()._checked()
        for decision in self.decisions[seen:]:
            self.history.note(decision, self.now)

    def explain(self, name, kind=""):
        request = pb.ExplainRequest(name=name, kind=kind)
        return finish(explain(self.engine, self.history, request, self.now))

    def listed(self, **filters):
        request = pb.ListApplicationsRequest(**filters)
        return finish(list_applications(self.engine, self.history, request, self.now)).applications

    def try_job(self, count, size=1, queue="root.q", constraints=None, ask=None, **fields):
        pods = pb.DryRunPods(
            name="main",
            count=count,
            shape={"requests": resource(size), "constraints": constraints},
            ask={"may_preempt": True, **(ask or {})},
        )
        application = {"id": "trial", "queue": queue, "user": "ann"}
        request = pb.DryRunRequest(application=application, pod_sets=[pods], **fields)
        answer = dry_run(self.engine, request, self.now)
        self._checked()
        return answer


class ReadOwner(Read, Owner):
    pass
