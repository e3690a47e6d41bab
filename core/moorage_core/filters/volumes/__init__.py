"""The rules about storage, one to a file."""

from moorage_core.filters.volumes.volumes import Volumes

__all__ = ["Volumes"]
