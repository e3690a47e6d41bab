"""The file that `moorage snapshot` writes: the commands that open a shim's stream, as JSON."""

import json
from dataclasses import dataclass
from pathlib import Path

from google.protobuf import json_format

from moorage_api.duration import MAX_SECONDS
from moorage_api.errors import ConfigError, MoorageError
from moorage_api.files import read_text
from moorage_api.v1 import scheduler_pb2 as pb
from moorage_cli.report import write_report

FORMAT = "moorage-snapshot"
VERSION = 1
MAX_BYTES = 2**30


@dataclass(frozen=True, slots=True)
class Snapshot:
    taken: float
    queue_file: str
    commands: list[pb.Command]


def save(path: Path, snapshot: Snapshot) -> None:
    """One command to a line, so that the file can be searched and edited."""
    head = {"format": FORMAT, "version": VERSION, "taken": snapshot.taken}
    opening = json.dumps(head | {"queue_file": snapshot.queue_file}).removesuffix("}")
    lines = ",\n".join(
        json.dumps(json_format.MessageToDict(command, preserving_proto_field_name=True))
        for command in snapshot.commands
    )
    write_report(path, f'{opening}, "commands": [\n{lines}\n]}}\n')


def load(path: Path) -> Snapshot:
    try:
        document = json.loads(read_text(path, MAX_BYTES))
    except (ValueError, RecursionError) as error:
        raise MoorageError(f"{path} is not JSON: {error}") from None
    match document:
        case {"format": "moorage-snapshot", "version": version} if version != VERSION:
            raise MoorageError(f"{path} has version {version!r:.40}; this release reads {VERSION}")
        case {
            "format": "moorage-snapshot",
            "taken": int() | float() as taken,
            "queue_file": str() as queue_file,
            "commands": list() as commands,
        } if 0 < taken < MAX_SECONDS:
            parsed = [_command(path, n, each) for n, each in enumerate(commands, 1)]
            return Snapshot(taken, queue_file, parsed)
    raise MoorageError(f"{path} is not a file that `moorage snapshot` wrote")


def _command(path: Path, number: int, fields: object) -> pb.Command:
    try:
        if not isinstance(fields, dict):
            raise json_format.ParseError("it is not an object")
        return json_format.ParseDict(fields, pb.Command())
    except Exception as error:  # protobuf lets several kinds through, even a SystemError.
        first_line = str(error).partition("\n")[0]
        cause = f"command {number}: {first_line}"
        raise ConfigError(cause, source=str(path)) from None
