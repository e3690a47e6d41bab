"""Rule: no pod on the node uses the same host port, protocol and address."""

from collections.abc import Hashable, Iterator

from moorage_core.filters.exclusive import Exclusive
from moorage_core.model.constraints import ANY_ADDRESS, Port, Rules


def _on(port: Port, address: str) -> Port:
    return Port(port.number, port.protocol, address)


class HostPorts(Exclusive):
    """Each port is also held under the empty address, which is what a wildcard runs into."""

    reason = "node(s) didn't have free ports for the requested pod ports"
    remedy = "Use another host port, or wait for the pod that has it."

    def applies(self, rules: Rules) -> bool:
        return bool(rules.ports)

    def holds(self, rules: Rules) -> Iterator[Hashable]:
        for port in rules.ports:
            yield port
            yield _on(port, "")

    def obstacles(self, rules: Rules) -> Iterator[Hashable]:
        for port in rules.ports:
            if port.address == ANY_ADDRESS:
                yield _on(port, "")
            else:
                yield port
                yield _on(port, ANY_ADDRESS)
