from sds.models.star import aggregation


def test_the_papers_levels():
    found = [aggregation(800e6, 30, 3.12e9 / processes, 2) for processes in (512, 1024, 2048, 4096)]
    assert found == [(30, 1), (30, 1), (30, 2), (30, 2)]


def test_fewer_steps_go_together_when_memory_is_short():
    assert aggregation(100e6, 30, 3.12e9 / 512, 2) == (4, 1)
