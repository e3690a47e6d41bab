"""Start `moorage core`, then run this: python examples/first_bindings.py 127.0.0.1:9090"""

import asyncio
import sys

from moorage_api.client import connect


async def main(address: str) -> None:
    async with connect(address, cluster="example") as session:
        for node in ("node-a", "node-b"):
            await session.add_node(node, {"cpu": 4, "memory": "16Gi"})
        await session.complete_snapshot()
        await session.add_application("train", user="ann", tags={"namespace": "research"})
        for worker in range(3):
            await session.ask(f"worker-{worker}", "train", {"cpu": "1500m", "memory": "4Gi"})
        bindings = session.bindings()
        for _ in range(3):
            binding = await anext(bindings)
            print(binding.key, "->", binding.node)


asyncio.run(main(sys.argv[1]))
