"""Tells whether a file holds all of its data. Only then does its identity show every change."""

from typing import Any

import h5py
from h5py import h5d, h5l, h5o


def is_self_contained(file: h5py.File) -> bool:
    """All groups count, since a variable in one can lengthen a dimension of another."""

    def points_outside(name: bytes, link: Any) -> bool | None:
        if link.type != h5l.TYPE_HARD:
            return link.type != h5l.TYPE_SOFT or None
        if isinstance(found := h5o.open(file.id, name), h5d.DatasetID):
            creation = found.get_create_plist()
            return creation.get_layout() == h5d.VIRTUAL or creation.get_external_count() > 0 or None
        return None

    return not file.id.links.visit(points_outside, info=True)
