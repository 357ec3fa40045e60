"""The degrees of temporal and spatial aggregation of STAR (Tian, chapter 6)."""


def aggregation(memory: float, steps: int, step_bytes: float, axes: int) -> tuple[int, int]:
    """How many steps go together, and how often a unit of `step_bytes` merges with 2^axes neighbours.

    Time comes first: the level is 1 unless all steps fit.
    """
    depth = max(1, min(steps, int(memory // (step_bytes * 2**axes))))
    level = 1
    while axes and depth == steps and depth * step_bytes * 2 ** (axes * (level + 1)) <= memory:
        level += 1
    return depth, level
