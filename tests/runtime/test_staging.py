import numpy as np
import pytest

from tftrt_dyn.runtime import staging


@pytest.mark.parametrize("size", [0, 1, staging.PIECE_BYTES * 2 - 1, staging.PIECE_BYTES * 9 + 7])
def test_pieces_copy_every_byte_and_no_more(size):
    source = np.random.default_rng(0).integers(1, 256, size + 1, np.uint8)
    copy = np.zeros_like(source)
    staging.begin_copy(pieces := [], copy.ctypes.data, source.ctypes.data, size)
    staging.complete(pieces)
    assert np.array_equal(copy[:size], source[:size]) and copy[size] == 0


def test_an_abandoned_piece_is_never_copied():
    source, copy = np.ones(9, np.uint8), np.zeros(9, np.uint8)
    piece = staging.Piece(copy.ctypes.data, source.ctypes.data, 9)
    piece.abandon()
    piece.copy_unless_taken()
    assert not copy.any()
