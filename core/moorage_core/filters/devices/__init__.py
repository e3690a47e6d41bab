"""Rule: the node can reach devices for all of the pod's claims."""

from moorage_core.filters.devices.devices import Devices

__all__ = ["Devices"]
