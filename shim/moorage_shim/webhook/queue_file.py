"""Refuses a ConfigMap whose queue file the core would refuse, by asking the core."""

import aiohttp
import msgspec

from moorage_api.address import Address
from moorage_api.errors import MoorageError
from moorage_shim.translate.queue_file import ConfigMap, queue_file
from moorage_shim.webhook.review import Json, RefusalError

_TIMEOUT = aiohttp.ClientTimeout(total=8)  # Under the API server's 10 s for the whole review.


class _Verdict(msgspec.Struct):
    allowed: bool
    reason: str = ""


async def check_queue_file(
    config_map: Json, session: aiohttp.ClientSession, core: Address
) -> list[str]:
    """Raise `RefusalError` for an invalid file. Returns warnings for the submitter."""
    try:
        text = queue_file(msgspec.convert(config_map, ConfigMap))
    except (MoorageError, msgspec.ValidationError) as error:
        raise RefusalError(str(error)) from None
    if not text:
        return []
    url = f"http://{core}/ws/v1/validate-conf"
    try:
        async with session.post(url, data=text.encode(), timeout=_TIMEOUT) as reply:
            verdict = msgspec.json.decode(await reply.read(), type=_Verdict)
    except (aiohttp.ClientError, OSError, msgspec.DecodeError):
        # Refusing would stop an operator from repairing a core that is down. It checks the file
        # again when it loads it.
        return [f"the queue file was not checked: Moorage's core at {core} did not answer"]
    if not verdict.allowed:
        raise RefusalError(verdict.reason)
    return []
