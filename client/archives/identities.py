"""What one stat tells of each file: whether it is the one remembered, and whether the user may read it."""

import os
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from sds.core import native

Identities = NDArray[np.int64]  # a row for each file


def identities_of(paths: Sequence[str]) -> Identities:
    """All zeros for a file that cannot be read. Opening that then gives the usual error."""
    rows = (
        np.frombuffer(native.identities(os.fsencode("\0".join(paths))), np.int64)
        .reshape(len(paths), -1)
        .copy()
    )
    if user := os.geteuid():
        mode, owner, group = rows[:, 4:].T
        shift = np.where(owner == user, 6, np.where(np.isin(group, [os.getegid(), *os.getgroups()]), 3, 0))
        for number in np.flatnonzero(mode >> shift & 4 == 0).tolist():
            if not os.access(paths[number], os.R_OK, effective_ids=True):  # an ACL may grant more
                rows[number] = 0
    return rows[:, :4]


def has_settled(identity: Identities) -> bool:
    """Otherwise another write might leave it as it is."""
    return native.has_settled(int(identity[3]))
