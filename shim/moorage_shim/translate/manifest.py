"""One pod that does not exist yet, as the messages that the shim would send for it."""

from collections.abc import Mapping

import msgspec

from moorage_api.errors import MoorageError
from moorage_api.v1 import scheduler_pb2 as pb
from moorage_shim.kube.objects import Pod
from moorage_shim.translate import pods
from moorage_shim.translate.shapes import ShapeCompiler
from moorage_shim.translate.submission import submission


def manifest_messages(manifest: Mapping[str, object]) -> tuple[pb.Application, pb.Shape, pb.Ask]:
    """`manifest` is a pod, or a template with `metadata` and `spec`. The shape's id is 1."""
    try:
        pod = msgspec.json.decode(msgspec.json.encode(manifest), type=Pod)
        pod.metadata.namespace = namespace = pod.metadata.namespace or "default"
        shape = ShapeCompiler().shape(pod)
    except (msgspec.ValidationError, TypeError) as error:
        raise MoorageError(f"not a pod: {error}") from None
    key, tags = pods.application_key(pod), {"namespace": namespace}
    application = pods.application_message(key.id, key, submission(pod), 0, tags)
    ask = pods.ask_message(pod, key.id, 1)
    ask.max_runtime = pods.max_runtime(pod)
    return application, shape.message(1), ask
