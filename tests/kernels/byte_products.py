"""Checks the byte screen with the instructions that numba compiles for, and prints their name.

It needs only NumPy and numba, so that it can run under an emulator too.
"""

import numpy as np

from bimodal.assignment.screening import Scanner
from bimodal.kernels.assignment.nearest import UNSURE
from bimodal.kernels.simd.byte_vector import byte_product


def check(rows, centers, m):
    scanner, labels = Scanner(centers), np.full((len(rows), m), UNSURE, np.int32)
    rows = scanner._admit(rows)
    scanner._screen_in_bytes(rows, scanner._frame(rows), (labels,))
    squares = np.array([((row - centers) ** 2).sum(axis=1) for row in rows])
    sure = labels[:, 0] != UNSURE
    assert sure.mean() > 0.4  # the screen may leave rows that are about as far from many centres
    found, expected = np.take_along_axis(squares[sure], labels[sure], 1), np.sort(squares[sure])
    np.testing.assert_allclose(found, expected[:, :m], rtol=1e-13)


if __name__ == "__main__":
    random = np.random.default_rng(0)
    for k, width in (2100, 37), (500, 130), (1003, 770):
        shape = (k + 50, width)
        # Signs give the largest sums, and a row that is a centre the largest product.
        for table in random.normal(size=shape), random.choice([-1.0, 1.0], shape):
            for m in 1, 3:
                check(table[:71].astype(np.float32), table[50:], m)
    print(byte_product().name)
