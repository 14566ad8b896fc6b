"""Writes the SDK's types and the CLI's help text from the public protos. scripts/protos runs it.

Usage: proto_views.py DESCRIPTOR_SET FOLDER
"""

import keyword
import sys
from collections.abc import Iterator
from pathlib import Path

from google.protobuf.descriptor_pb2 import DescriptorProto, FileDescriptorProto, FileDescriptorSet
from google.protobuf.descriptor_pb2 import FieldDescriptorProto as Field

from tickwell.v1 import options_pb2

HEADER = "# Generated from protos/ by scripts/protos. Do not edit.\n"
# Requests and responses stay inside the SDK, but for these, which users are handed.
RESULTS = {
    "ApplyResponse": "ApplyResult",
    "BatchPutJobsResponse": "PutResult",
    "CreateTokenResponse": "NewToken",
    "RestoreResponse": "RestoreResult",
}
# The messages that users write, and the fields of each that are arguments of their own.
WRITTEN = {
    "Job": {"name"},
    "App": {"name"},
    "Calendar": {"name"},
    "Flow": {"name"},
    "Script": set(),
    "Http": set(),
    "CatchUp": set(),
    "Alerts": set(),
    "FlowActions": set(),
}
# Any other nested message reads as its defaults when unset, so that `stats.today.failures` needs no check.
MAY_BE_ABSENT = {"Duration", "Timestamp", "Script", "Http", "CatchUp", "Alerts"}
SCALARS = {
    Field.TYPE_STRING: "str",
    Field.TYPE_BYTES: "bytes",
    Field.TYPE_BOOL: "bool",
    Field.TYPE_DOUBLE: "float",
}


def short(field: Field) -> str:
    return field.type_name.rpartition(".")[2]


def attribute(field: Field) -> str:
    return field.name + "_" * keyword.iskeyword(field.name)


def element(field: Field, written: bool) -> str:
    if field.options.Extensions[options_pb2.json]:
        return "Any"
    match short(field):
        case "":
            return SCALARS.get(field.type, "int")
        case "Duration":
            return "DurationLike" if written else "timedelta"
        case "Timestamp":
            return "TimeLike" if written else "datetime"
        case name:
            return f"{name}Fields" if written and field.type == Field.TYPE_MESSAGE else name


def annotation(message: DescriptorProto, field: Field, written: bool) -> str:
    for entry in message.nested_type:
        if entry.name == short(field):
            kind = f"{'Mapping' if written else 'dict'}[str, {element(entry.field[1], written)}]"
            return f"{kind} | None" if written else kind
    kind = element(field, written)
    if field.label == Field.LABEL_REPEATED:
        return f"Sequence[{kind}] | None" if written else f"list[{kind}]"
    unspecified = field.type == Field.TYPE_ENUM and message.name in WRITTEN
    optional = written or unspecified or field.proto3_optional or short(field) in MAY_BE_ABSENT
    return f"{kind} | None" if optional and kind != "Any" else kind


def comments_of(file: FileDescriptorProto) -> dict[tuple[int, ...], str]:
    return {tuple(at.path): " ".join(at.leading_comments.split()) for at in file.source_code_info.location}


def docstring(text: str) -> Iterator[str]:
    if text:
        yield f'    """{text} """' if text.endswith('"') else f'    """{text}"""'


def main(descriptors: Path, folder: Path) -> None:
    enums, records, fields, helps = [], [], [], []
    for file in FileDescriptorSet.FromString(descriptors.read_bytes()).file:
        comments = comments_of(file)
        for enum in file.enum_type:
            prefix = enum.value[0].name.removesuffix("UNSPECIFIED")
            words = ", ".join(f'"{value.name.removeprefix(prefix).lower()}"' for value in enum.value[1:])
            enums.append(f"{enum.name} = Literal[{words}]")
        for m, message in enumerate(file.message_type):
            name = RESULTS.get(message.name, message.name)
            if name.endswith(("Request", "Response")) or name == "Manifest":
                continue
            records += [
                "",
                "",
                f'class {name}(Record, message="{message.name}"):',
                *docstring(comments[4, m]),
            ]
            if name in WRITTEN:
                fields += ["", "", f"class {name}Fields(TypedDict, total=False):", *docstring(comments[4, m])]
            for f, field in enumerate(message.field):
                comment = comments[4, m, 2, f]
                records += [
                    f"    {attribute(field)}: {annotation(message, field, False)}",
                    *docstring(comment),
                ]
                given = name in WRITTEN and not field.options.Extensions[options_pb2.output_only]
                if given and field.name not in WRITTEN[name]:
                    fields += [
                        f"    {attribute(field)}: {annotation(message, field, True)}",
                        *docstring(comment),
                    ]
                    helps.append(f'    "{name}.{field.name}": {comment!r},')
    imports = [
        '"""What the SDK returns, and the keywords that it takes."""',
        "",
        "from __future__ import annotations",
        "",
        "from collections.abc import Mapping, Sequence",
        "from datetime import datetime, timedelta",
        "from typing import Any, Literal, TypedDict",
        "",
        "from tickwell.sdk.record import DurationLike, Record, TimeLike",
        "",
    ]
    (folder / "records.py").write_text(HEADER + "\n".join([*imports, *enums, *records, *fields, ""]))
    (folder / "comments.py").write_text(HEADER + "\n".join(["COMMENTS = {", *helps, "}", ""]))


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
