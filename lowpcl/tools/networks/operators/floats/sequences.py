"""The float32 layers of networks that read sequences: an LSTM, and a table of embeddings."""

import numpy as np

from lowpcl.core import checks
from lowpcl.core.checks import FLOAT32, INT8, INT32, Array
from lowpcl.core.steps import Step
from lowpcl.core.values import QParams, broadcastable
from lowpcl.tools.networks.operators.base import Operator
from lowpcl.tools.networks.operators.moving.movement import moved
from lowpcl.tools.networks.operators.rulebook import Rulebook
from lowpcl.tools.networks.operators.steps import Formula
from lowpcl.tools.networks.operators.weighted.recurrent import MOST_STEPS, Lstm, Results
from lowpcl.tools.networks.tensors import TensorInfo


def _logistic(x: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-x)))


class FloatLstm(Lstm):
    name = "float_lstm"

    def infer(self, x: TensorInfo, *operands: TensorInfo, to: QParams | None) -> Results:
        if any(each.dtype != FLOAT32 for each in (x, *operands)):
            raise TypeError(
                "it is a dynamic-range LSTM, which lowpcl does not have: each step quantizes the "
                "state again, so that no result stays close to a runtime's"
            )
        if len(x.shape) != 3 or [len(each.shape) for each in operands] != [2] * 8 + [1] * 4 + [
            2,
            2,
        ]:
            raise ValueError(
                "its operands are not a sequence, 4 + 4 weights, 4 biases and two states; lowpcl "
                "has no LSTM with coupled gates (CIFG), peepholes, projection or layer norm"
            )
        batch, steps = reversed(x.shape[:2]) if self.time_major else x.shape[:2]
        checks.as_integer("the number of time steps in x", steps, 1, MOST_STEPS)
        units, found = operands[0].shape[0], [each.shape for each in operands]
        wanted = [(units, x.shape[2])] * 4 + [(units, units)] * 4 + [(units,)] * 4
        if found != [*wanted, (batch, units), (batch, units)]:
            raise ValueError(f"the shapes {found} do not fit {units} units and x of {x.shape}")
        return TensorInfo.of((*x.shape[:2], units), FLOAT32), *operands[12:]

    def _steps(self, x: Array, *operands: Array) -> tuple[Array, ...]:
        w, recurrent, bias = (np.concatenate(operands[i : i + 4], dtype=float) for i in (0, 4, 8))
        (hidden, cell), results = operands[12:], []
        time = 0 if self.time_major else 1
        limit = self.cell_clip if self.cell_clip > 0 else np.inf
        for from_x in np.moveaxis(x @ w.T + bias, time, 0):
            let_in, kept, new, let_out = np.split(from_x + hidden @ recurrent.T, 4, 1)
            cell = np.clip(_logistic(kept) * cell + _logistic(let_in) * np.tanh(new), -limit, limit)
            hidden = _logistic(let_out) * np.tanh(cell)
            results.append(hidden)
        return tuple(y.astype(FLOAT32) for y in (np.stack(results, time), hidden, cell))

    def plan(self, book: Rulebook, y: Results, x: TensorInfo, *operands: TensorInfo) -> Step:
        book.rule("float_function", "sum")
        return Formula(np.errstate(all="ignore")(self._steps))


class Embedding(Operator):
    """The row of `table` for each index. An int8 table gives float32, unless `to` is given."""

    name = "embedding"

    def infer(self, indices: TensorInfo, table: TensorInfo, *, to: QParams | None) -> TensorInfo:
        checks.as_dtype("the dtype of indices", indices.dtype, (INT32,))
        checks.as_dtype("the dtype of table", table.dtype, (FLOAT32, INT8))
        if len(indices.shape) != 1 or len(table.shape) < 2:
            raise ValueError(
                f"indices has shape {indices.shape} and table {table.shape}; "
                "give the first one axis, and the second at least two"
            )
        shape, params = (*indices.shape, *table.shape[1:]), table.params
        if to is not None or params is None:
            return moved(table, shape, to)
        if np.any(params.zero_point) or (np.size(params.scale) > 1 and params.axis != 0):
            raise ValueError(f"table has {params}; use zero point 0, and one scale or one per row")
        return TensorInfo.of(shape, FLOAT32)

    def mixes_samples(self, y: TensorInfo, indices: TensorInfo, table: TensorInfo) -> bool:
        return table.data is None

    def plan(self, book: Rulebook, y: TensorInfo, indices: TensorInfo, table: TensorInfo) -> Step:
        rows, scales = table.shape[0], np.ones((), y.dtype)
        if table.params and y.dtype == FLOAT32:
            scales = broadcastable(table.params, len(table.shape))[0]
        if scales.size > 1:
            book.rule_if_any("embedding", "per_channel")

        def look_up(at: Array, values: Array) -> Array:
            checks.require_all("indices", at, (at >= 0) & (at < rows), f"keep them below {rows}")
            return np.asarray(values[at] * np.broadcast_to(scales, values.shape)[at], y.dtype)

        return Formula(look_up)
