"""Compile the .proto files into the given folder: Python modules, their stubs, and proto/messages.h."""

import os
import shutil
import sys
from pathlib import Path

from google.protobuf.descriptor_pb2 import DescriptorProto, EnumDescriptorProto, FileDescriptorSet
from google.protobuf.descriptor_pb2 import FieldDescriptorProto as Field
from grpc_tools import protoc

_CORE_FILES = ("array", "model", "replica", "trace")
_SCALARS = {
    Field.TYPE_BOOL: "bool",
    Field.TYPE_BYTES: "std::string",
    Field.TYPE_DOUBLE: "double",
    Field.TYPE_FIXED64: "uint64_t",
    Field.TYPE_INT64: "int64_t",
    Field.TYPE_STRING: "std::string",
    Field.TYPE_UINT32: "uint32_t",
    Field.TYPE_UINT64: "uint64_t",
}


def enum_lines(enum: EnumDescriptorProto) -> list[str]:
    values = ", ".join(f"{value.name} = {value.number}" for value in enum.value)
    names = ", ".join(f'"{value.name.lower()}"' for value in enum.value)
    return [
        f"enum class {enum.name} : uint32_t {{ {values} }};",
        f"constexpr uint32_t k{enum.name}Count = {len(enum.value)};",
        f"inline constexpr const char* k{enum.name}Names[] = {{{names}}};",
    ]


def struct_lines(message: DescriptorProto, has_axes: bool) -> list[str]:
    """Nested messages are template parameters, so that the core can give them methods or leave them encoded.

    With `has_axes`, a list of integers has one for each axis, and its type is the first parameter.
    """
    parameters: dict[str, None] = {}
    members, visits, numbers = [], [], []
    for field in message.field:
        kind, repeated = field.type_name.rpartition(".")[2], field.label == Field.LABEL_REPEATED
        if field.type == Field.TYPE_MESSAGE:
            parameters[kind := f"{kind}Type"] = None
        kind = _SCALARS.get(field.type, kind)
        if repeated and has_axes and field.type == Field.TYPE_UINT64:
            parameters = {(kind := "Dims"): None} | parameters
        elif repeated:
            kind = f"std::vector<{kind}>"
        fixed = "true" if field.type == Field.TYPE_FIXED64 else "false"
        members.append(f"  {kind} {field.name}{{}};")
        visits.append(f"    visit({field.number}, std::{fixed}_type(), self.{field.name});")
        numbers.append(f"{field.name} = {field.number}")
    return [
        f"namespace field {{ struct {message.name} {{ enum : uint32_t {{ {', '.join(numbers)} }}; }}; }}",
        f"template <{', '.join(f'class {name}' for name in parameters)}>" * bool(parameters),
        f"struct {message.name} {{",
        *members,
        "  template <class Self, class Visit> static void for_each_field(Self& self, const Visit& visit) {",
        *visits,
        "  }",
        "};",
    ]


def header(descriptors: FileDescriptorSet) -> str:
    """Structs for core/src/formats/wire.h, since the engine cannot bring libprotobuf into a program."""
    lines = ["#pragma once", *(f"#include <{name}>" for name in ("cstdint", "string", "vector"))]
    lines.append("namespace sds::pb {")
    for file in descriptors.file:
        if (name := Path(file.name).stem) in _CORE_FILES:
            lines += [line for enum in file.enum_type for line in enum_lines(enum)]
            lines += [line for each in file.message_type for line in struct_lines(each, name == "array")]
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
    (out / "proto" / "messages.h").write_text(header(descriptors))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
