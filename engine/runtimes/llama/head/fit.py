"""Compress the output head to 2 bits a weight, keeping what decides the order of the logits.

A logit is a row of the head times the hidden state. Rows and states both lie mostly along a few
directions, and that part of the product is kept in half precision. The remainder is small and has
no structure. It is rotated, so that no column stands out, and rounded to four levels.

The result is three arrays, end to end, which kernels/head_estimate.h reads:

balance      a factor for each column of the state, which the rows are divided by
directions   orthonormal, in that balanced space
panels       for every 8 rows: their codes, their scales, and their extents along the directions
"""

from functools import reduce
from pathlib import Path

import gguf
import numpy as np
from numpy.typing import NDArray

from keepwarm.engine.models.head_file import BLOCK, DIRECTIONS, PANEL_ROWS
from keepwarm.engine.models.header import Tensor

Floats = NDArray[np.float32]
Bytes = NDArray[np.uint8]

SAMPLED_ROWS = 4096
ROWS_AT_ONCE = 512
TINY = 1e-12
HADAMARD = (reduce(np.kron, [np.array([[1, 1], [1, -1]])] * 6) / BLOCK**0.5).astype(np.float32)


class ExactHead:
    def __init__(self, path: Path, offset: int, tensor: Tensor) -> None:
        self._type = gguf.GGMLQuantizationType(tensor.type)
        width, self.size = tensor.shape
        block, block_bytes = gguf.GGML_QUANT_SIZES[self._type]
        shape = self.size, width // block * block_bytes
        self._bytes = np.memmap(path, np.uint8, "r", offset, shape)

    def __getitem__(self, rows: slice) -> Floats:
        return np.asarray(gguf.dequantize(np.array(self._bytes[rows]), self._type), np.float32)


def fit(head: ExactHead, states: Floats) -> memoryview:
    sample = head[:: max(1, head.size // SAMPLED_ROWS)]
    mean = sample.mean(axis=0)  # it adds the same to every logit
    sample = sample - mean
    balance = find_balance(states, sample)
    directions = find_directions(states * balance, sample / balance)

    arrays = bytearray(balance.tobytes() + directions.tobytes())
    for first in range(0, head.size, ROWS_AT_ONCE):
        rows = (head[first : first + ROWS_AT_ONCE] - mean) / balance
        arrays += panels(rows, directions).tobytes()
    return memoryview(arrays)


def find_balance(states: Floats, rows: Floats) -> Floats:
    """The error is least where each column is as large in the states as in the rows."""
    directions = find_directions(states, rows)
    state_spread, row_spread = (apart_from(directions, x).std(axis=0) for x in (states, rows))
    balance = np.sqrt((row_spread + TINY) / (state_spread + TINY))
    return np.asarray(np.clip(balance / np.median(balance), 1 / 16, 16), np.float32)


def find_directions(states: Floats, rows: Floats) -> Floats:
    of_states = principal(states, DIRECTIONS // 2)
    of_rows = principal(apart_from(of_states, rows), DIRECTIONS // 2)
    orthonormal = np.linalg.qr(np.vstack([of_states, of_rows]).T).Q
    return np.ascontiguousarray(orthonormal.T, np.float32)


def principal(vectors: Floats, count: int) -> Floats:
    """By subspace iteration: a whole eigendecomposition takes minutes at a large model's width."""
    basis = np.random.default_rng(0).standard_normal((vectors.shape[1], count), np.float32)
    for _ in range(24):
        basis = np.linalg.qr(vectors.T @ (vectors @ basis)).Q.astype(np.float32)
    return basis.T


def apart_from(directions: Floats, vectors: Floats) -> Floats:
    return vectors - vectors @ directions.T @ directions


def panels(rows: Floats, directions: Floats) -> Bytes:
    rows = np.pad(rows, [(0, -len(rows) % PANEL_ROWS), (0, 0)])
    along = rows @ directions.T
    rest = ((rows - along @ directions).reshape(-1, BLOCK) @ HADAMARD).reshape(rows.shape)

    # For a normal distribution, the best four even levels are one standard deviation apart.
    energy = np.einsum("ij,ij->i", rest, rest) + TINY
    step = np.sqrt(energy / rest.shape[1])
    levels = np.clip(np.floor(rest / step[:, None]), -2, 1) + 0.5
    scale = energy / (np.einsum("ij,ij->i", rest, levels) + TINY**0.5)  # leaves no bias

    count = len(rows) // PANEL_ROWS
    planes = (levels + 1.5).astype(np.uint8).reshape(count, PANEL_ROWS, -1, 4, 4).view("<u4")
    words = planes[..., 0, 0] | planes[..., 1, 0] << 2 | planes[..., 2, 0] << 4
    words |= planes[..., 3, 0] << 6
    factors = np.column_stack([scale, along]).astype("<f2").reshape(count, PANEL_ROWS, -1)
    parts = (np.ascontiguousarray(part.swapaxes(1, 2)) for part in (words, factors))
    return np.hstack([part.reshape(count, -1).view(np.uint8) for part in parts])
