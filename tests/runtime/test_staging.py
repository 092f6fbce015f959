import numpy as np
import pytest

from tftrt_dyn.runtime import staging


@pytest.mark.parametrize("size", [0, 1, staging.PIECE_BYTES * 2 - 1, staging.PIECE_BYTES * 9 + 7])
def test_pieces_copy_every_byte_and_no_more(size):
    source = np.random.default_rng(0).integers(1, 256, size + 1, np.uint8)
    copy = np.zeros_like(source)
    for piece in staging.begin_copy(copy.ctypes.data, source.ctypes.data, size):
        piece.complete()
    assert np.array_equal(copy[:size], source[:size]) and copy[size] == 0
