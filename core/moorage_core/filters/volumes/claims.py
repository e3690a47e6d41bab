"""Rule: each of the pod's claims exists, and is bound or waits for its first consumer."""

from moorage_core.filters.volumes.objects import Store
from moorage_core.model.constraints import ClaimUse

UNBOUND = "pod has unbound immediate PersistentVolumeClaims"


def obstacle(store: Store, use: ClaimUse) -> str:
    """Why no node will do for this claim, or an empty string."""
    claim, name = store.claims.get(use.key), f'persistentvolumeclaim "{use.key[1]}"'
    if claim is None:
        if use.owner_uid:
            return f"waiting for ephemeral volume controller to create the {name}"
        return f"{name} not found"
    if claim.lost or (claim.bound and claim.volume not in store.volumes):
        return f'{name} bound to non-existent persistentvolume "{claim.volume}"'
    if claim.terminating:
        return f"{name} is being deleted"
    if use.owner_uid and use.owner_uid != claim.controller_uid:
        return f"{name} was not created for this pod"
    if claim.bound:
        return ""
    storage_class = store.classes.get(claim.wants.storage_class)
    return "" if storage_class and storage_class.waits and not claim.volume else UNBOUND
