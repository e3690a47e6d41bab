"""The rules about storage, one to a file."""

from moorage_core.filters.volumes.filter import Volumes

__all__ = ["Volumes"]
