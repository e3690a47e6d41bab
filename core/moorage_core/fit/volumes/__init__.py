"""The rules about storage, one to a file."""

from moorage_core.fit.volumes.facade import Volumes

__all__ = ["Volumes"]
