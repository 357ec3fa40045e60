"""Says why a dataset or a group cannot be sorted by a key."""

import os

from sds.core.errors import SdsError
from sds.core.text.wording import dataset_text, name_text, names_text
from sds.proto.array_pb2 import Dataset


def check_sortable(table: Dataset, key: bytes) -> None:
    from sds.core.arrays.columns import dtype_of, is_number

    about, members = f"cannot sort {dataset_text(table)}", {member.name: member for member in table.members}
    if not members or len(table.shape) > 1:
        raise SdsError(
            f"{about}: it is not a table; name a one-dimensional compound dataset, or a group of columns"
        )
    if key not in members:
        raise SdsError(
            f"{about}: it has no column {name_text(key)!r}; "
            f"it has {names_text(list(map(os.fsdecode, members)), os.fsdecode(key))}"
        )
    if not members[key].dtype or members[key].shape or not is_number(dtype_of(members[key].dtype)):
        raise SdsError(f"{about} by {name_text(key)}: a key has to be one integer or float of up to 8 bytes")
