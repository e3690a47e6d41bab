"""What a pod's labels and annotations ask for: its application, queue, user and limit."""

from contextlib import suppress
from functools import lru_cache

import msgspec

from moorage_shim.kube.decoding import decoder
from moorage_shim.kube.objects import SUBMITTED, Pod
from moorage_shim.translate import yunikorn
from moorage_shim.translate.pod_groups import pod_group_label

MAX_RUNTIME = "moorage.io/max-runtime"


class Submission(msgspec.Struct, frozen=True, gc=False, rename="camel", omit_defaults=True):
    application: str = ""
    pod_group: str = ""
    queue: str = ""
    user_info: str = ""
    #: The annotation's text. None if a record does not say.
    max_runtime: str | None = None


_BLANK = Submission(max_runtime="")
_decode = decoder(Submission)
_shared = lru_cache(maxsize=1024)(Submission)


def submission(pod: Pod) -> Submission:
    """A running pod that was relabelled has the original in its status, beyond a tenant's reach."""
    if recorded := pod.status.condition(SUBMITTED):
        with suppress(msgspec.DecodeError):
            return _decode(recorded.message.encode())
    meta = pod.metadata
    if not (meta.labels or meta.annotations):
        return _BLANK
    return _shared(
        yunikorn.declared_application(meta),
        pod_group_label(meta),
        yunikorn.queue_name(meta),
        meta.annotations.get(yunikorn.USER_INFO, ""),
        meta.annotations.get(MAX_RUNTIME, ""),
    )
