"""Sums along a PET view's lines, seen from the end of the scanner, by gathers of whole axial rows.

A line is sampled where it crosses each row of voxels, between the two nearest (Joseph, 1982). The samples are
summed in pieces, which lie at the same fractions of the way between the two detectors on every line. So a
piece's axial position depends only on the ring pair, and one matrix takes any line's pieces to its planes.
"""

import math

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from margpl.projectors.rotation import Gather
from margpl.pytrees import pytree, static

MOST_ROWS_IN_A_PIECE = 8
# A sample's piece is found in fixed point, so that rounding cannot make the two directions disagree.
ONE_PIECE = 2**16


@pytree
class Lines:
    """The lines of all views through a slice. Each view calls "rows" the axis that its lines run along.

    Attributes:
        transposed: Whether the rows are the second axis.
        backward: Whether the pieces are met last to first as the row rises.
        column, column_step: Where a line crosses row 0, and how that changes with each row.
        piece, piece_step: The same for its pieces, in the order in which they are met.
        row_length: The length of line in each row, in mm.
        cell, first_bin: `first_bin[cell · (i, j, 1)]` is the first line that may touch voxel (i, j).
    """

    transposed: Bool[Array, " view"]
    backward: Bool[Array, " view"]
    column: Float[Array, "view bin"]
    column_step: Float[Array, " view"]
    piece: Int[Array, "view bin"]
    piece_step: Int[Array, "view bin"]
    row_length: Float[Array, " view"]
    cell: Float[Array, "view 3"]
    first_bin: Int[Array, " cell"]
    shape: tuple[int, ...] = static()
    pieces: int = static()
    rows_in_a_piece: int = static()
    lines_of_a_voxel: int = static()

    def to_pieces(self, view: Array) -> Gather:
        """From voxels to [bin, piece]."""
        start, step = self.piece[view, :, None], self.piece_step[view, :, None]
        piece = self._in_order_met(view, jnp.arange(self.pieces))
        row = -((start - piece * ONE_PIECE) // step) + jnp.arange(self.rows_in_a_piece)[:, None, None]
        crossing = self.column[view, :, None] + self.column_step[view] * row
        column = jnp.floor(crossing).astype(jnp.int32) + jnp.arange(2)[:, None, None, None]
        i, j = self._swapped(view, row, column)
        used = (i >= 0) & (i < self.shape[0]) & (j >= 0) & (j < self.shape[1])
        used &= start + step * row < (piece + 1) * ONE_PIECE
        weights = jnp.where(used, self.row_length[view] * (1 - jnp.abs(crossing - column)), 0)
        taps = 2 * self.rows_in_a_piece
        return Gather(jnp.where(used, i * self.shape[1] + j, 0).reshape(taps, -1), weights.reshape(taps, -1))

    def to_voxels(self, view: Array) -> Gather:
        """The transpose of `to_pieces`."""
        i, j = jnp.indices(self.shape).reshape(2, -1)
        row, column = self._swapped(view, i, j)
        cell = (self.cell[view, 0] * i + self.cell[view, 1] * j + self.cell[view, 2]).astype(jnp.int32)
        line = jnp.take(self.first_bin, cell, mode="clip") + jnp.arange(self.lines_of_a_voxel)[:, None]
        first, start, step = (
            jnp.take(table[view], line, mode="clip") for table in (self.column, self.piece, self.piece_step)
        )
        share = 1 - jnp.abs(first + self.column_step[view] * row - column)
        piece = (start + step * row) // ONE_PIECE
        used = (share > 0) & (piece >= 0) & (piece < self.pieces) & (line < self.column.shape[1])
        sources = line * self.pieces + self._in_order_met(view, piece)
        return Gather(jnp.where(used, sources, 0), jnp.where(used, self.row_length[view] * share, 0))

    def _swapped(self, view: Array, first: Array, second: Array) -> tuple[Array, Array]:
        return jnp.where(self.transposed[view], second, first), jnp.where(
            self.transposed[view], first, second
        )

    def _in_order_met(self, view: Array, piece: Array) -> Array:
        return jnp.where(self.backward[view], self.pieces - 1 - piece, piece)


def trace_lines(
    angles: Float[np.ndarray, " view"],
    offsets: Float[np.ndarray, " bin"],
    half_lengths: Float[np.ndarray, " bin"],
    least_pieces: float,
    affine: Float[np.ndarray, "2 3"],
    shape: tuple[int, ...],
) -> Lines:
    """Lines that reach `half_lengths` to either side. `affine` takes (i, j, 1) to the scanner's x and y."""
    across = np.stack([np.cos(angles), np.sin(angles)], axis=1) @ affine
    along = np.stack([-np.sin(angles), np.cos(angles)], axis=1) @ affine
    transposed = np.abs(across[:, 0]) > np.abs(across[:, 1])
    (row_across, column_across), (row_along, column_along) = (
        np.where(transposed, each.T[1::-1], each.T[:2]) for each in (across, along)
    )
    column, column_step = (offsets - across[:, 2:]) / column_across[:, None], -row_across / column_across
    depth, depth_step = along[:, 2:] + column * column_along[:, None], row_along + column_step * column_along

    rows = 2 * half_lengths.max() / np.abs(depth_step).min()
    pieces = math.ceil(rows / np.clip(rows // max(least_pieces, 1), 1, MOST_ROWS_IN_A_PIECE))
    per_mm = np.sign(depth_step)[:, None] * ONE_PIECE * pieces / (2 * half_lengths)
    piece_step = np.ceil(depth_step[:, None] * per_mm)

    reach = np.abs(column_across)
    cell_size = np.diff(offsets).min(initial=reach.max()) / 16
    edges = np.arange(offsets[0] - 2 * reach.max(), offsets[-1] + 2 * cell_size, cell_size)
    first_bin = np.searchsorted(offsets, edges)
    cell = across - np.outer(reach + edges[0], [0, 0, 1])
    return Lines(
        transposed=jnp.asarray(transposed),
        backward=jnp.asarray(depth_step < 0),
        column=jnp.asarray(column),
        column_step=jnp.asarray(column_step),
        piece=jnp.asarray((depth * per_mm + ONE_PIECE * pieces / 2).astype(np.int32)),
        piece_step=jnp.asarray(piece_step.astype(np.int32)),
        row_length=jnp.asarray(np.abs(depth_step)),
        cell=jnp.asarray(cell / cell_size),
        first_bin=jnp.asarray(first_bin.astype(np.int32)),
        shape=shape,
        pieces=pieces,
        rows_in_a_piece=math.ceil(ONE_PIECE / piece_step.min()),
        lines_of_a_voxel=int(
            (np.searchsorted(offsets, edges + cell_size + 2 * reach.max()) - first_bin).max()
        ),
    )
