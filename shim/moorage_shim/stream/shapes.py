"""The shapes that the core knows by number, each for as long as something uses it."""

import itertools
from dataclasses import dataclass

from moorage_api.v1 import scheduler_pb2 as pb
from moorage_shim.translate.shapes import Shape


@dataclass(slots=True, eq=False)
class KnownShape:
    shape: Shape
    number: int
    users: int = 0


class Shapes:
    def __init__(self, out: list[pb.Command]) -> None:
        self._out = out
        self._known: dict[Shape, KnownShape] = {}
        self._numbers = itertools.count(1)

    def acquire(self, shape: Shape) -> KnownShape:
        if (known := self._known.get(shape)) is None:
            known = self._known[shape] = KnownShape(shape, next(self._numbers))
            self._out.append(pb.Command(define_shape=shape.message(known.number)))
        known.users += 1
        return known

    def release(self, known: KnownShape) -> None:
        known.users -= 1
        if not known.users:
            del self._known[known.shape]
            self._out.append(pb.Command(drop_shape=known.number))
