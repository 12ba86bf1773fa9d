"""Rows of pairs, which ONNX Runtime merges into one pair in several passes over the graph.

Each pass merges neighbours two by two. After the first, the runtime copies pairs across nodes that
only move values, drops Transposes that cancel, and keeps one of equal neighbours. The copies keep
the parameters of that moment. A pair is named by its QuantizeLinear.
"""

from collections.abc import Iterator, Sequence
from itertools import groupby

from .file import DEQUANTIZE, QUANTIZE, Node
from .kinds import ELEMENTWISE, OF_FIRST_OPERAND
from .pairs import Stated, give, is_pair, new_pair, shared_range, stated
from .wiring import Wiring, is_crossed

_PUSHED_THROUGH = {*ELEMENTWISE, *OF_FIRST_OPERAND, "Concat"} - {"Reshape", "Shape", "MaxPool"}


def _is_transpose(node: Node) -> bool:
    """The runtime leaves one without a perm where it is."""
    return node.op == "Transpose" and bool(node.attributes.get("perm"))


def _params(nodes: Sequence[Node]) -> list[Stated]:
    return [*filter(None, (stated(node) for node in nodes if node.op == QUANTIZE))]


def _cancels(chain: Sequence[Node]) -> bool:
    """Whether a chain starts and ends with a pair, and its Transposes together do nothing."""
    perms = [node.attributes["perm"] for node in chain if node.op != QUANTIZE]
    order = {axis: axis for perm in perms for axis in perm}
    for perm in perms:
        order = {axis: order.get(source, -1) for axis, source in enumerate(perm)}
    is_still = all(axis == source for axis, source in order.items())
    return is_still and chain[0].op == chain[-1].op == QUANTIZE


def _distinct(row: Sequence[Stated]) -> list[Stated]:
    return [params for params, _ in groupby(row)]


def _one_pass(row: Sequence[Stated]) -> list[Stated]:
    merged = [shared_range(*two) for two in zip(row[::2], row[1::2], strict=False)]
    return [*merged, row[-1]] if len(row) % 2 else merged


def _chains(nodes: Sequence[Node], wiring: Wiring) -> list[list[Node]]:
    """The runs of pairs and Transposes in which each has the next as its only reader."""
    chains: dict[Node, list[Node]] = {}  # by the node that comes next
    found = []
    for node in nodes:
        if not (_is_transpose(node) or is_pair(node, wiring)):
            continue
        chain = chains.pop(node, [])
        if not chain:
            found.append(chain)
        chain.append(node)
        last = wiring.only_reader(node.outputs[0]) if node.op == QUANTIZE else node
        chains[wiring.only_reader(last.outputs[0])] = chain
    return found


def _rows(chain: Sequence[Node]) -> Iterator[list[Node]]:
    """A row ends where the type changes, or at a Transpose that stays."""
    staying = [] if _cancels(chain) else [node for node in chain if node.op != QUANTIZE]
    row: list[Node] = []
    for node in chain:
        if node in staying or len({params.dtype for params in _params([*row, node])}) > 1:
            yield row
            row = []
        if node not in staying:
            row.append(node)
    yield row


def _after_first_pass(nodes: Sequence[Node]) -> list[Stated]:
    """That pass merges no pairs that a Transpose or a change of type keeps apart."""
    runs = groupby(nodes, lambda node: [params.dtype for params in _params([node])])
    return [params for _, run in runs for params in _one_pass(_params(list(run)))]


class Rows:
    """Adds the runtime's copies to `nodes`. If it `merges`, each row gets one pair's parameters.

    Otherwise the copies change no value, and only keep the layers' numbers the same.
    """

    def __init__(self, nodes: list[Node], wiring: Wiring, opset: int, merges: bool) -> None:
        self._nodes, self._wiring, self._opset, self._merges = nodes, wiring, opset, merges
        self.kept: dict[str, str] = {}  # the integers of each row's last pair, by its first's
        self.late: set[str] = set()  # those whose parameters change after the first pass
        self.unsure: set[Node] = set()  # Transposes around which more pairs may merge
        chains = _chains(nodes, wiring)
        for chain in filter(self._is_unsure, chains):
            self.unsure.update(node for node in chain if node.op != QUANTIZE)
        for chain in chains:
            for row in _rows(chain):
                if len(_params(row)) > 1:
                    self._merge(row)

    def _merge(self, row: Sequence[Node]) -> None:
        pairs = [node for node in row if node.op == QUANTIZE]
        self.kept[pairs[0].outputs[0]] = pairs[-1].outputs[0]
        early = left = _after_first_pass(row)
        while len(left) > 1:
            left = _one_pass(_distinct(left))
        (merged,), copied = left, early if self._merges else _params(row)
        if early[0] != merged:
            self._copy_back(pairs[0], copied[0])
        if early[-1] != merged:
            self.late.add(pairs[-1].outputs[0])
            self._copy_on(pairs[-1], copied[-1])
        for quantize in pairs if self._merges else []:
            give(quantize, self._wiring.readers[quantize.outputs[0]], merged)

    def _across(self, node: Node) -> Node:
        """The first node from this one onward that no pair is copied across."""
        while is_crossed(node, self._opset):
            node = self._wiring.only_reader(node.outputs[0])
        return node

    def _copy_back(self, quantize: Node, params: Stated) -> None:
        node = self._wiring.writer(quantize.inputs[0])
        if not is_crossed(node, self._opset) or self._wiring.writer(node.input(0)).op == DEQUANTIZE:
            return
        if all(len(self._wiring.readers[later.inputs[0]]) == 1 for later in (node, quantize)):
            name, place = f"{node.outputs[0]}/operand", self._nodes.index(node)
            self._nodes[place:place] = new_pair(node.inputs[0], name, params, node.constants)
            node.inputs = [name, *node.inputs[1:]]

    def _copy_on(self, quantize: Node, params: Stated) -> None:
        readers = self._wiring.readers
        for dequantize in readers[quantize.outputs[0]]:
            for node in readers[dequantize.outputs[0]]:
                name = node.outputs[0]
                is_quantized = any(self._across(later).op == QUANTIZE for later in readers[name])
                if is_crossed(node, self._opset) and not is_quantized:
                    moved, place = f"{name}/moved", self._nodes.index(node) + 1
                    node.outputs = [moved, *node.outputs[1:]]
                    self._nodes[place:place] = new_pair(moved, name, params, node.constants)

    def _is_unsure(self, chain: Sequence[Node]) -> bool:
        """Whether the scale changes at a Transpose that the runtime may join with another."""
        transposes = [node for node in chain if node.op != QUANTIZE]
        source = self._wiring.writer(chain[0].inputs[0])
        while is_crossed(source, self._opset):
            source = self._wiring.writer(source.inputs[0])
        params = _after_first_pass(chain)
        if chain[0].op != QUANTIZE and source.op == DEQUANTIZE:
            params += filter(None, [stated(source)])
        if is_pair(target := self._across(chain[-1]), self._wiring) and target is not chain[-1]:
            params += _params([target])
        if not transposes or len(_distinct(params)) < 2:
            return False
        if len(transposes) > 1 and not _cancels(chain):
            return True
        return self._meets_transpose(chain[0], False) or self._meets_transpose(chain[-1], True)

    def _meets_transpose(self, start: Node, is_onward: bool) -> bool:
        """Whether there is one beyond the nodes through which a Transpose can be pushed."""
        seen, waiting = {start}, [start]
        while waiting:
            node = waiting.pop()
            if is_onward:
                near = {later for name in node.outputs for later in self._wiring.readers[name]}
            else:
                near = {self._wiring.writer(name) for name in node.inputs}
            if any(map(_is_transpose, near)):
                return True
            waiting += [other for other in near - seen if other.op in _PUSHED_THROUGH]
            seen |= near
        return False
