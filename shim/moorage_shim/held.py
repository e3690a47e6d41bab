"""A pod that cannot be scheduled yet still goes to the core, with its cause."""

UNSCHEDULABLE = "Unschedulable"


class HeldError(Exception):
    """`reason` is for the pod's condition; with none, that stays as it is."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason
