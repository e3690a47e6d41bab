"""Generate the Python stubs in proto/moorage_api from the .proto files.

protoc names Python packages after the folders of the protos (`moorage.v1`, `si.v1`). Shipping
those would claim two top-level names, so the stubs are moved under `moorage_api`.
"""

import argparse
import importlib.resources
import re
import sys
import sysconfig
import tempfile
from pathlib import Path

from grpc_tools import protoc

PROTO_ROOT = Path(__file__).resolve().parent.parent / "proto"
PACKAGES = {"moorage.v1": "moorage_api.v1", "si.v1": "moorage_api.si"}


def folder(package: str) -> Path:
    return Path(*package.split("."))


def all_protos(root: Path) -> list[Path]:
    return sorted(path for name in PACKAGES for path in (root / folder(name)).glob("*.proto"))


def run_protoc(root: Path, protos: list[Path], out: Path) -> None:
    plugins = Path(sysconfig.get_path("scripts"))
    status = protoc.main(
        [
            "protoc",
            f"-I{root}",
            f"-I{importlib.resources.files('grpc_tools') / '_proto'}",
            *(f"--plugin={plugins / f'protoc-gen-{name}'}" for name in ("mypy", "mypy_grpc")),
            f"--python_out={out}",
            f"--grpc_python_out={out}",
            f"--mypy_out=quiet:{out}",
            f"--mypy_grpc_out=quiet:{out}",
            *map(str, protos),
        ]
    )
    if status != 0:
        sys.exit("protoc failed")


def move_imports(source: str) -> str:
    """Rename Python modules only: the same dotted names in descriptors are part of the wire."""
    for old, new in PACKAGES.items():
        source = re.sub(rf"^from {re.escape(old)} import", f"from {new} import", source, flags=re.M)
        source = re.sub(rf"(?<![\w.]){re.escape(old)}\.(\w+_pb2)\b", rf"{new}.\1", source)
    return source


def generate(root: Path, protos: list[Path]) -> dict[Path, str]:
    """Return the text that each stub of `protos` should have."""
    stubs = {}
    with tempfile.TemporaryDirectory() as out:
        run_protoc(root, protos, Path(out))
        for proto in protos:
            relative = proto.parent.relative_to(root)
            target = root / folder(PACKAGES[".".join(relative.parts)])
            has_service = re.search(r"^service\s", proto.read_text("utf-8"), flags=re.M)
            for module in ("_pb2", "_pb2_grpc") if has_service else ("_pb2",):
                for suffix in (".py", ".pyi"):
                    name = proto.stem + module + suffix
                    stubs[target / name] = move_imports(
                        Path(out, relative, name).read_text("utf-8")
                    )
    return stubs


def orphans(root: Path, stubs: dict[Path, str]) -> list[Path]:
    """Stubs whose proto is gone."""
    present = (path for name in PACKAGES.values() for path in (root / folder(name)).glob("*_pb2*"))
    return sorted(path for path in present if path not in stubs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("protos", nargs="*", type=Path, help="only these files (default: all)")
    parser.add_argument("--check", action="store_true", help="write nothing; exit 1 if stale")
    parser.add_argument("--root", type=Path, default=PROTO_ROOT, help="the proto folder")
    args = parser.parse_args()

    root = args.root.resolve()
    known = all_protos(root)
    protos = [path.resolve() for path in args.protos] or known
    if unknown := [path for path in protos if path not in known]:
        sys.exit(f"{unknown[0]} is not one of the protos under {root}")

    stubs = generate(root, protos)
    changed = [p for p, text in stubs.items() if not p.exists() or p.read_text("utf-8") != text]
    unwanted = [] if args.protos else orphans(root, stubs)
    if args.check and (changed or unwanted):
        names = ", ".join(path.name for path in changed + unwanted)
        sys.exit(f"stale stubs: {names}; run `make stubs`")
    for path in changed:
        path.write_text(stubs[path], "utf-8")
    for path in unwanted:
        path.unlink()


if __name__ == "__main__":
    main()
