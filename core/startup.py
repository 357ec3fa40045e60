"""Shortens the life of processes that mostly import: a build waits for three of them, one after another."""

import atexit
import gc


def defer_garbage_collection() -> None:
    gc.set_threshold(50_000)  # imports make many objects, and no garbage
    atexit.register(gc.freeze)  # nor is there a point in collecting it at the end
