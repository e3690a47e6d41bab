"""The tables of accelerators that `nodes` shows."""

from collections.abc import Sequence

from rich.console import RenderableType

from moorage_api.v1.accelerators_pb2 import Accelerator, AcceleratorModel
from moorage_cli.look.text import Cell, table

_USUAL = "nvidia.com/gpu"


def model_table(models: Sequence[AcceleratorModel]) -> RenderableType:
    headings = ["MODEL", "NODES", "IDLE NODES", "GPUS", "USED", "IDLE", "STRANDED"]
    return table(headings, map(_model_row, models))


def device_table(devices: Sequence[Accelerator]) -> RenderableType:
    return table(["DEVICE", "MODEL", "USED", "PODS"], map(_device_row, devices), names=2)


def _model_row(model: AcceleratorModel) -> list[Cell]:
    amounts = (model.nodes, model.idle_nodes, model.total, model.used, model.idle, model.stranded)
    return [_name(model), *(f"{each:.2f}".rstrip("0").rstrip(".") for each in amounts)]


def _device_row(device: Accelerator) -> list[Cell]:
    pods = [
        f"{each.pod or 'held for ' + each.application} {each.share:.0%}" for each in device.shares
    ]
    return [device.name, _name(device), f"{device.used:.0%}", pods or "-"]


def _name(each: Accelerator | AcceleratorModel) -> str:
    if not each.model:
        return each.resource
    return each.model if each.resource == _USUAL else f"{each.model} ({each.resource})"
