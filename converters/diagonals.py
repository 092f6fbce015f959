"""Ops on the diagonals of matrices."""

from tftrt_dyn.converters.bounds import lengths
from tftrt_dyn.network import Dim, Network, Node, Precision, Unsupported, Value, dims, int32, register_converter

_CONSTANT_K = "k must be a constant."


class Band:
    """The diagonals `low` to `high` of a matrix, packed as TensorFlow does: one to a row, the highest first."""

    def __init__(self, net: Network, node: Node, k: Value | None, rows: Dim, columns: Dim) -> None:
        self.net, self.rows, self.columns = net, rows, columns
        self.low, self.high = _limits(k)
        self.align = node.get("align", "LEFT_LEFT").split("_")
        for diagonal in {self.low, self.high} - {0}:
            net.require_dims([abs(diagonal) + 1], [columns if diagonal > 0 else rows], "diagonals inside the matrix")
        self.width = dims.minimum(rows + min(self.high, 0), columns - max(self.low, 0))
        self.count = self.high - self.low + 1
        self.shape = [self.width] if self.count == 1 else [self.count, self.width]

    def read(self, x: Value, padding: Value) -> Value:
        net = self.net
        diagonal = net.expand_dims(self.high - net.iota(self.count), 1)
        along = net.iota(self.width) - self._indent(diagonal)
        at = (along + net.maximum(-diagonal, 0)) * self.columns + along + net.maximum(diagonal, 0)
        packed = self._pick(x, x.shape[:-2], at, (along > -1) & (along < self._length(diagonal)), padding)
        return net.reshape(packed, [*x.shape[:-2], *self.shape])

    def write(self, packed: Value, background: Value) -> Value:
        net, batch = self.net, packed.shape[: -len(self.shape)]
        for have, want in zip(packed.shape[len(batch) :], self.shape, strict=False):
            net.require(net.dims_equal(have, want), "diagonals that fit the matrix")
        row, column = _grid(net, self.rows, self.columns)
        diagonal = column - row
        at = (self.high - diagonal) * self.width + net.minimum(row, column) + self._indent(diagonal)
        return self._pick(packed, batch, at, (diagonal >= self.low) & (diagonal <= self.high), background)

    def _pick(self, x: Value, batch: tuple[Dim, ...], at: Value, inside: Value, otherwise: Value) -> Value:
        flat = self.net.reshape(x, [*batch, dims.product(x.shape[len(batch) :])])
        return self.net.select(inside, self.net.gather(flat, self.net.select(inside, at, 0), -1), otherwise)

    def _length(self, diagonal: Value) -> Value:
        net = self.net
        return net.minimum(net.minimum(diagonal, 0) + self.rows, net.minimum(-diagonal, 0) + self.columns)

    def _indent(self, diagonal: Value) -> Value:
        """How much padding comes before a diagonal."""
        if self.count == 1:
            return self.net.constant(0, int32)
        gap = -self._length(diagonal) + self.width
        above, below = (gap if side == "RIGHT" else self.net.constant(0, int32) for side in self.align)
        return self.net.select(diagonal > 0, above, below)


@register_converter("MatrixDiagPart", "MatrixDiagPartV2", "MatrixDiagPartV3", limits=_CONSTANT_K)
def matrix_diag_part(net: Network, node: Node, x: Value, k: Value | None = None, padding: Value | None = None) -> Value:
    return Band(net, node, k, *_matrix_shape(x)).read(x, padding or net.constant(0, x.dtype))


@register_converter("MatrixSetDiag", "MatrixSetDiagV2", "MatrixSetDiagV3", limits=_CONSTANT_K)
def matrix_set_diag(net: Network, node: Node, x: Value, diagonals: Value, k: Value | None = None) -> Value:
    for have, want in zip(diagonals.shape, x.shape[:-2], strict=False):
        net.require(net.dims_equal(have, want), "diagonals for each matrix")
    return net.reshape(Band(net, node, k, *_matrix_shape(x)).write(diagonals, x), x.shape)


@register_converter("MatrixDiag", "MatrixDiagV2", "MatrixDiagV3", limits=_CONSTANT_K)
def matrix_diag(net: Network, node: Node, diagonals: Value, *options: Value) -> Value:
    k = options[0] if options else None
    low, high = _limits(k)
    least = [diagonals.shape[-1] - min(high, 0), diagonals.shape[-1] + max(low, 0)]
    given = [size for x in options[1:3] for size in x.as_dims()] or [-1, -1]
    if given == [-1, -1]:
        given = [dims.maximum(*least)] * 2
    rows, columns = lengths(net, [a if b == -1 else b for a, b in zip(least, given, strict=True)])
    return Band(net, node, k, rows, columns).write(
        diagonals, options[3] if options else net.constant(0, diagonals.dtype)
    )


@register_converter("Diag")
def diag(net: Network, node: Node, x: Value) -> Value:
    return net.reshape(matrix_diag(net, node, net.reshape(x, [x.size])), x.shape * 2)


@register_converter("DiagPart")
def diag_part(net: Network, node: Node, x: Value) -> Value:
    shape = x.shape[: x.rank // 2]
    for a, b in zip(shape, x.shape[len(shape) :], strict=False):
        net.require(net.dims_equal(a, b), "a shape whose two halves are equal")
    count = dims.product(shape)
    return net.reshape(net.narrow(net.reshape(x, [x.size]), 0, 0, count, count + 1), shape)


@register_converter("MatrixBandPart", precision=Precision.FOLLOWS)
def matrix_band_part(net: Network, node: Node, x: Value, num_lower: Value, num_upper: Value) -> Value:
    shape, reaches = _matrix_shape(x), [*num_lower.as_dims(), *num_upper.as_dims()]
    net.require_dims(reaches, shape, "a band no wider than the matrix")
    below, above = (dims.if_negative(reach, size, reach) for reach, size in zip(reaches, shape, strict=True))
    row, column = _grid(net, *shape)
    return net.select((row - column <= below) & (column - row <= above), x, 0)


def _limits(k: Value | None) -> tuple[int, int]:
    given = [0] if k is None else k.as_constant("k").ravel().tolist()
    if len(given) not in (1, 2) or given[0] > given[-1]:
        raise Unsupported(f"k must be one diagonal, or a lowest and a highest, not {given}")
    return given[0], given[-1]


def _matrix_shape(x: Value) -> tuple[Dim, Dim]:
    return x.shape[x.axis(-2)], x.shape[-1]


def _grid(net: Network, rows: Dim, columns: Dim) -> tuple[Value, Value]:
    return net.expand_dims(net.iota(rows), 1), net.expand_dims(net.iota(columns), 0)
