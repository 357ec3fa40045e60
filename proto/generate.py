"""Compile the .proto files into the given folder: Python modules, their stubs, and proto/fields.h."""

import os
import shutil
import sys
from collections.abc import Iterable
from pathlib import Path

from google.protobuf.descriptor_pb2 import FileDescriptorSet
from grpc_tools import protoc


def enum(name: str, members: Iterable[tuple[str, int]]) -> str:
    return f"enum class {name} : uint32_t {{ {', '.join(f'{k} = {v}' for k, v in members)} }};"


def field_numbers(descriptors: FileDescriptorSet) -> str:
    """The engine reads and writes the wire format with protozero, which needs only the numbers."""
    lines = ["#pragma once", "#include <cstdint>", "namespace sds::pb {"]
    for file in descriptors.file:
        lines += [enum(m.name, ((f.name, f.number) for f in m.field)) for m in file.message_type]
        for e in file.enum_type:
            lines.append(enum(e.name, ((v.name, v.number) for v in e.value)))
            lines.append(f"constexpr uint32_t k{e.name}Count = {len(e.value)};")
            names = ", ".join(f'"{v.name.lower()}"' for v in e.value)
            lines.append(f"inline constexpr const char* k{e.name}Names[] = {{{names}}};")
    return "\n".join([*lines, "}", ""])


def main(out: Path) -> None:
    here = Path(__file__).parent
    shutil.rmtree(out, ignore_errors=True)
    (out / "proto").mkdir(parents=True)
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"  # mypy plugins
    common = ["protoc", f"-Isds/proto={here}"]
    names = [f"sds/proto/{path.name}" for path in sorted(here.glob("*.proto"))]
    messages = [
        f"--python_out={out}",
        f"--mypy_out=quiet:{out}",
        f"--descriptor_set_out={out}/descriptors.bin",
        *names,
    ]
    service = [f"--grpc_python_out={out}", f"--mypy_grpc_out=quiet:{out}", "sds/proto/service.proto"]
    if protoc.main(common + messages) or protoc.main(common + service):
        sys.exit(1)
    descriptors = FileDescriptorSet.FromString((out / "descriptors.bin").read_bytes())
    (out / "proto" / "fields.h").write_text(field_numbers(descriptors))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
