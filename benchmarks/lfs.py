"""Stands in for Lustre's `lfs getstripe`, `lfs setstripe` and `lfs osts` on a striped mount of slowfs.c."""

import argparse
import os
import sys
from pathlib import Path

_ATTRIBUTE = "user.striping"
_SIZE_UNIT = 64 << 10


def set_striping(path: Path, count: int, size: int, first: int) -> None:
    os.setxattr(path, _ATTRIBUTE, f"{count} {size} {first}".encode())


def striping(path: Path) -> tuple[int, int, int, int]:
    """The count, the size, the first target, and the number of targets that there are."""
    count, size, first, targets = map(int, os.getxattr(path, _ATTRIBUTE).split())
    return count, size, first, targets


def _getstripe(path: Path, options: argparse.Namespace) -> None:
    count, size, first, targets = striping(path)
    if not options.directory:
        print(path)
    if path.is_dir():
        print(f"stripe_count:  {count} stripe_size:   {size} pattern:       raid0 stripe_offset: {first}\n")
        return
    print(f"lmm_stripe_count:  {count}\nlmm_stripe_size:   {size}\nlmm_pattern:       raid0")
    print(f"lmm_layout_gen:    0\nlmm_stripe_offset: {first}\n\tobdidx\t\t objid\t\t objid\t\t group")
    inode = path.stat().st_ino
    for stripe in range(count):
        print(f"\t{(first + stripe) % targets:6}\t{inode:14}\t{inode:#14x}\t{0:14}")
    print()


def _setstripe(path: Path, options: argparse.Namespace) -> None:
    """What is left out is the file system's default, and not what the folder had."""
    if options.stripe_size % _SIZE_UNIT:
        raise ValueError(f"the stripe size must be a multiple of {_SIZE_UNIT}")
    if not path.is_dir():
        path.touch(exist_ok=False)
    set_striping(path, options.stripe_count or 1, options.stripe_size or 1 << 20, options.stripe_index)


def _osts(path: Path, options: argparse.Namespace) -> None:
    *_, targets = striping(path)
    print("OBDS:", *(f"{index}: slowfs-OST{index:04x}_UUID ACTIVE" for index in range(targets)), sep="\n")


def _size(text: str) -> int:
    power = "kmg".find(text[-1].lower()) + 1
    return int(text[:-1] if power else text) << 10 * power


def main() -> int:
    commands = {"getstripe": _getstripe, "setstripe": _setstripe, "osts": _osts}
    parser = argparse.ArgumentParser(prog="lfs", description=__doc__)
    parser.add_argument("command", choices=commands)
    parser.add_argument("-d", "--directory", action="store_true")
    parser.add_argument("-c", "--stripe-count", type=int, default=0)
    parser.add_argument("-S", "--stripe-size", type=_size, default=0)
    parser.add_argument("-i", "--stripe-index", type=int, default=-1)
    parser.add_argument("paths", nargs="+", type=Path)
    options, status = parser.parse_intermixed_args(), 0
    for path in options.paths:
        try:
            commands[options.command](path, options)
        except (OSError, ValueError) as error:
            print(f"lfs {options.command}: {path}: {error}", file=sys.stderr)
            status = 1
    return status


if __name__ == "__main__":
    sys.exit(main())
