"""The labels and annotations that YuniKorn reads, read the same way and in the same order."""

from functools import lru_cache

import msgspec

from moorage_api.errors import MoorageError
from moorage_api.quantity import QuantityError, parse_resources
from moorage_shim.kube.meta import Meta, Object
from moorage_shim.kube.objects import Pod, Quantities

DOMAIN = "yunikorn.apache.org/"
APP_ID = DOMAIN + "app-id"
QUEUE = DOMAIN + "queue"
USER_INFO = DOMAIN + "user.info"
ALLOW_PREEMPTION = DOMAIN + "allow-preemption"
PLACEHOLDER = "internal.yunikorn.apache.org/placeholder"
OLD_PLACEHOLDER = DOMAIN + "placeholder"
DEFAULT_USER = "nobody"
SCHEDULER_NAME = "yunikorn"

_UNIQUE_SUFFIX = "-uniqueautogen"
_TRUE = frozenset({"1", "t", "T", "true", "True", "TRUE"})


class AnnotationError(MoorageError):
    """A label or annotation cannot be used. The message names it."""


class _UserInfo(msgspec.Struct):
    user: str = ""
    groups: tuple[str, ...] | None = None


def declared_application(meta: Meta) -> str:
    """The application ID that the pod names, if any."""
    labels = meta.labels
    name = (
        labels.get(APP_ID)
        or meta.annotations.get(APP_ID)
        or labels.get("applicationId")
        or labels.get("spark-app-selector", "")
    )
    if name.endswith(_UNIQUE_SUFFIX):
        return f"{name.removesuffix(_UNIQUE_SUFFIX)}-{meta.uid}"
    return name


def queue_name(meta: Meta) -> str:
    return meta.labels.get(QUEUE) or meta.annotations.get(QUEUE) or meta.labels.get("queue", "")


def user_and_groups(meta: Meta) -> tuple[str, tuple[str, ...]]:
    """Who submitted the pod. An annotation that cannot be read names nobody."""
    return parse_user(meta.annotations.get(USER_INFO, ""))


@lru_cache(maxsize=256)
def parse_user(text: str) -> tuple[str, tuple[str, ...]]:
    try:
        info = msgspec.json.decode(text, type=_UserInfo)
    except (msgspec.DecodeError, RecursionError):
        return DEFAULT_USER, ()
    return info.user or DEFAULT_USER, info.groups or ()


def allows_preemption(pod: Pod, priority_class: Object | None) -> bool:
    """The pod's own annotation decides, and otherwise its PriorityClass's."""
    own = pod.metadata.annotations.get(ALLOW_PREEMPTION)
    if own in ("true", "false"):
        return own == "true"
    if priority_class is None:
        return True
    return priority_class.metadata.annotations.get(ALLOW_PREEMPTION) != "false"


def is_placeholder(meta: Meta) -> bool:
    """Whether YuniKorn made the pod, to hold room for a member of a gang."""
    notes = meta.annotations
    return notes.get(PLACEHOLDER) in _TRUE or notes.get(OLD_PLACEHOLDER) in _TRUE


def is_enabled(namespace: Object | None) -> bool | None:
    """Whether the namespace asks for YuniKorn to place its pods; None if it does not say."""
    value = namespace and namespace.metadata.annotations.get(DOMAIN + "namespace.enableYuniKorn")
    return None if value is None else value == "true"


def namespace_tags(meta: Meta) -> tuple[dict[str, str], list[str]]:
    """The tags that a namespace gives its applications, and what is wrong with its annotations.

    As in YuniKorn, an annotation that cannot be read is left out and stops no pod.
    """
    notes = {
        key.removeprefix(DOMAIN): value
        for key, value in meta.annotations.items()
        if key.startswith(DOMAIN) and value
    }
    tags, problems = {"namespace": meta.name}, []
    if "namespace.quota" not in notes:
        older = {r: notes[k] for r in ("cpu", "memory") if (k := f"namespace.max.{r}") in notes}
        notes["namespace.quota"] = msgspec.json.encode(older).decode()
    for key in ("quota", "guaranteed"):
        try:
            if amounts := _resource_tag(notes.get(f"namespace.{key}", "{}")):
                tags[f"namespace.resource{key}"] = amounts
        except (msgspec.DecodeError, QuantityError) as error:
            problems.append(f"{DOMAIN}namespace.{key} is ignored: {error}")
    if most := notes.get("namespace.maxApps", "").strip():
        if most.isascii() and most.isdecimal() and len(most) < 19:
            tags["namespace.resourcemaxapps"] = most
        else:
            problems.append(f"{DOMAIN}namespace.maxApps is ignored: it is not a whole number")
    if parent := notes.get("parentqueue"):
        tags["namespace.parentqueue"] = parent
    return tags, problems


@lru_cache(maxsize=256)  # Each bare pod is an application, and so asks for these.
def _resource_tag(text: str) -> str:
    """A ResourceList in JSON, as the scheduler interface spells a resource in a tag."""
    amounts = parse_resources(msgspec.json.decode(text, type=Quantities))
    if not any(amounts.values()):
        return ""
    values = {"vcore" if name == "cpu" else name: {"value": n} for name, n in amounts.items()}
    return msgspec.json.encode({"resources": values}).decode()
