import platform

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sds.core import native


@pytest.mark.parametrize("element_bytes", [1, 2, 3, 4, 8, 12, 16, 40])
@pytest.mark.parametrize("shape", [(64, 64), (129, 67), (1, 50), (33, 2), (7, 300)])
def test_transposition_equals_numpy(element_bytes, shape):
    source = np.random.default_rng(0).integers(0, 256, (*shape, element_bytes), np.uint8).swapaxes(0, 1)
    target = np.zeros(source.shape, np.uint8)
    native.copy_array(source, target)
    assert np.array_equal(target, source)


@given(st.data(), st.lists(st.integers(1, 20), min_size=1, max_size=4), st.sampled_from([1, 2, 4, 5, 8, 16]))
def test_strided_copy_changes_exactly_the_target(data, shape, element_bytes):
    def view_in_larger_array():
        order = data.draw(st.permutations(range(len(shape))))
        steps = [data.draw(st.sampled_from([1, 1, 2])) for _ in shape]
        margins = [data.draw(st.integers(0, 1)) for _ in shape]
        stored = [shape[axis] * steps[axis] + margins[axis] for axis in order]
        whole = np.random.default_rng(stored).integers(0, 256, (*stored, element_bytes), np.uint8)
        slices = tuple(slice(margin, None, step) for margin, step in zip(margins, steps, strict=True))
        return whole, lambda array: array.transpose(*np.argsort(order), len(shape))[slices]

    (source, source_view), (target, target_view) = view_in_larger_array(), view_in_larger_array()
    expected = target.copy()
    target_view(expected)[...] = source_view(source)
    native.copy_array(source_view(source), target_view(target))
    assert np.array_equal(target, expected)


@pytest.mark.skipif(platform.machine() not in ("x86_64", "aarch64"), reason="other machines use plain loops")
def test_a_vector_unit_is_in_use():
    assert native.simd_target() in ("AVX2", "SSSE3", "NEON")


@pytest.mark.parametrize("fields", [2, 3, 4, 8, 16])
@pytest.mark.parametrize("width", [1, 2, 4, 8])
@pytest.mark.parametrize("size", [3000, 9 << 20], ids=["cached", "streamed"])
def test_records_are_taken_apart_and_put_together(fields, width, size):
    count = size // (fields * width) // 64 * 64 + 17 * (size < 1 << 20)
    records = np.frombuffer(np.random.default_rng(0).bytes(count * fields * width), np.uint8).reshape(
        count, fields, width
    )
    apart, together = (
        np.zeros(records.size + 8, np.uint8)[8:].reshape(fields, count, width),
        np.zeros_like(records),
    )
    native.copy_array(records.swapaxes(0, 1), apart)
    native.copy_array(apart.swapaxes(0, 1), together)
    assert np.array_equal(apart.view(f"u{width}"), records.view(f"u{width}").swapaxes(0, 1))
    assert np.array_equal(together, records)
