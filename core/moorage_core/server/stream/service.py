"""The calls of moorage.v1.Scheduler."""

from collections.abc import Callable

import grpc

from moorage_api.v1 import scheduler_pb2 as pb
from moorage_core.config import ConfigError
from moorage_core.server.duplex import Context, Hangup, ending_with_cause, read
from moorage_core.server.listener import require_identity
from moorage_core.server.loop import EngineLoop
from moorage_core.server.stream.session import Session
from moorage_core.server.tenancy import Tenancy, parse_in_thread

SERVICE = pb.DESCRIPTOR.services_by_name["Scheduler"].full_name


def add_stream_service(
    server: grpc.aio.Server, loop: EngineLoop, tenancy: Tenancy, lag: Callable[[float], None]
) -> str:
    """Gives the service's name. `lag` is told how long each batch took to apply."""

    async def connect(context: Context) -> None:
        first = await read(context, pb.CommandBatch)
        if first is None or not first[0].hello.cluster:
            cause = "the first batch must carry a hello that names the cluster"
            raise Hangup(grpc.StatusCode.INVALID_ARGUMENT, cause)
        hello = first[0].hello
        require_identity(context, hello.cluster)
        await Session(loop, tenancy, hello, lag).run(context, first)

    methods = {
        "Connect": ending_with_cause(connect),
        "ValidateConfig": grpc.unary_unary_rpc_method_handler(
            _validate_config,
            pb.ValidateConfigRequest.FromString,
            pb.ValidateConfigResponse.SerializeToString,
        ),
    }
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(SERVICE, methods)])
    return str(SERVICE)


async def _validate_config(
    request: pb.ValidateConfigRequest, context: Context
) -> pb.ValidateConfigResponse:
    try:
        await parse_in_thread(request.text, "queues.yaml")
    except ConfigError as error:
        return pb.ValidateConfigResponse(cause=str(error))
    return pb.ValidateConfigResponse(valid=True)
