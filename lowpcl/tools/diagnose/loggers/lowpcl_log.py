"""Runs a model on this machine's LiteRT or ONNX Runtime, and prints a log for `lowpcl verify`.

    python3 lowpcl_log.py MODEL [INPUT.npy ...] > board.log

It needs only numpy and the runtime. The lines are lowpcl-log, version 1.
"""

# ruff: noqa: B905  (boards still have Python 3.9, whose zip has no `strict`)
from __future__ import annotations

import argparse
import importlib
import io
import struct
import sys
import tempfile
import zlib
from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np

PER_LINE = 256  # bytes
KERNELS = {
    "default": "BUILTIN",
    "optimized": "BUILTIN_WITHOUT_DEFAULT_DELEGATES",
    "reference": "BUILTIN_REF",
}


def read_inputs(files: Sequence[Path], wanted: Sequence[tuple[Any, Any]]) -> list[Any]:
    """For each shape and type. Without files, they are random: any byte, or else from 0 to 1."""
    inputs, random = [np.load(file) for file in files], np.random.RandomState(0)
    if files and [x.dtype for x in inputs] != [np.dtype(dtype) for _, dtype in wanted]:
        sys.exit(f"give a .npy file for each of these shapes and types: {wanted}")
    for shape, dtype in () if files else wanted:
        if not all(isinstance(size, int) for size in shape[1:]):
            sys.exit(f"an input has the open shape {shape}; give it as a .npy file")
        x = random.random_sample([size if isinstance(size, int) else 1 for size in shape])
        inputs.append((x * 256).astype(int) if np.dtype(dtype).itemsize == 1 else x)
    return [x.astype(dtype) for x, (_, dtype) in zip(inputs, wanted)]


def with_all_outputs(data: bytes) -> bytes:
    """A .tflite file whose outputs are all its results, which a delegate would otherwise hide."""

    def number(at: int, kind: str = "<i") -> int:
        return int(struct.unpack_from(kind, data, at)[0])

    def field(table: int, slot: int) -> int:
        return table + number(table - number(table) + 4 + 2 * slot, "<H")

    def items(at: int) -> range:
        vector = at + number(at)
        return range(vector + 4, vector + 4 + 4 * number(vector), 4)

    subgraph = next(at + number(at) for at in items(field(number(0), 2)))
    layers = [at + number(at) for at in items(field(subgraph, 3))]
    results = [number(at) for layer in layers for at in items(field(layer, 2))]
    outputs, changed = field(subgraph, 2), bytearray(data + bytes(-len(data) % 4))
    struct.pack_into("<i", changed, outputs, len(changed) - outputs)
    return bytes(changed) + struct.pack(f"<{len(results) + 1}i", len(results), *results)


def on_litert(model: Path, files: Sequence[Path], kernels: str) -> Iterator[tuple[str, Any]]:
    package = "ai_edge_litert" if find_spec("ai_edge_litert") else "tflite_runtime"
    litert = importlib.import_module(f"{package}.interpreter")
    interpreter = litert.Interpreter(
        model_content=with_all_outputs(model.read_bytes()),
        experimental_op_resolver_type=litert.OpResolverType[KERNELS[kernels]],
    )
    details = interpreter.get_input_details()
    inputs = read_inputs(files, [(d["shape"].tolist(), d["dtype"]) for d in details])
    for position, x in enumerate(inputs):
        interpreter.resize_tensor_input(details[position]["index"], x.shape)
    interpreter.allocate_tensors()
    for position, x in enumerate(inputs):
        interpreter.set_tensor(details[position]["index"], x)
        yield str(details[position]["index"]), x
    interpreter.invoke()
    for detail in interpreter.get_output_details():
        if np.dtype(detail["dtype"]).kind in "biuf":  # and so no handle of a variable
            yield str(detail["index"]), interpreter.get_tensor(detail["index"])


def fields(message: bytes, wanted: int) -> Iterator[bytes]:
    """The values of one field of a protobuf message, whose fields are numbers or have lengths."""
    stream = io.BytesIO(message)

    def varint() -> int:
        byte = stream.read(1)[0]
        return byte if byte < 128 else byte - 128 + 128 * varint()

    while stream.tell() < len(message):
        (field, kind), size = divmod(varint(), 8), varint()
        value = stream.read(size) if kind == 2 else b""
        if field == wanted:
            yield value


def as_field(field: int, value: bytes) -> bytes:
    head, size = [8 * field + 2], len(value)
    while size >= 128:
        size, low = divmod(size, 128)
        head.append(128 + low)
    return bytes([*head, size]) + value


def results_by_node(model: bytes) -> list[tuple[bytes, str]]:
    """The names of an ONNX model's results, each with the name of its node."""
    nodes = [node for graph in fields(model, 7) for node in fields(graph, 1)]
    return [(b"".join(fields(n, 3)), y.decode()) for n in nodes for y in fields(n, 2) if y]


def on_onnxruntime(model: Path, files: Sequence[Path]) -> Iterator[tuple[str, Any]]:
    """The runtime cannot fuse across an output, so outputs are added after it has fused."""
    runtime = importlib.import_module("onnxruntime")
    on_the_cpu = {"providers": ["CPUExecutionProvider"]}

    def optimized(*without: str) -> bytes:
        with tempfile.TemporaryDirectory() as folder:
            options = runtime.SessionOptions()
            options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
            options.optimized_model_filepath = str(saved := Path(folder, "model.onnx"))
            runtime.InferenceSession(str(model), options, **on_the_cpu, disabled_optimizers=without)
            return saved.read_bytes()

    written, fused = results_by_node(model.read_bytes()), optimized()
    # On x86 it makes int8 tensors unsigned, under new names. Their nodes keep theirs until fused.
    by_node = {node: name for node, name in written if node}
    unfused = results_by_node(optimized("QDQSelectorActionTransformer"))
    unsigned = {y: by_node[node] for node, y in unfused if "s8_to_u8" in y and node in by_node}
    known = {name for _, name in written} | unsigned.keys()
    names = [name for _, name in results_by_node(fused) if name in known]
    outputs = b"".join(as_field(12, as_field(1, name.encode())) for name in names)
    session = runtime.InferenceSession(fused + as_field(7, outputs), **on_the_cpu)  # messages merge

    types = [i.type[len("tensor(") : -1] for i in session.get_inputs()]
    wanted = [
        (i.shape, "float32" if t == "float" else t) for i, t in zip(session.get_inputs(), types)
    ]
    inputs = dict(zip([i.name for i in session.get_inputs()], read_inputs(files, wanted)))
    for name, y in [*inputs.items(), *zip(names, session.run(names, inputs))]:
        if name in unsigned:
            name, y = unsigned[name], (y ^ 128).view(np.int8)
        yield f"'{quote(name, safe='')}'", y


def lines(tensors: Iterator[tuple[str, Any]]) -> Iterator[str]:
    for name, values in tensors:
        data = np.asarray(values).tobytes()
        for start in range(0, len(data), PER_LINE):
            yield f"{name} {start} {data[start : start + PER_LINE].hex()}"
        yield f"{name} [{','.join(map(str, np.shape(values)))}] {zlib.crc32(data):08x}"


def print_line(fields: str) -> None:
    text = f"lowpcl1 0 {fields}"
    print(f"{text} *{zlib.crc32(text.encode()):08x}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a .tflite or .onnx file")
    parser.add_argument("inputs", type=Path, nargs="*", help="a .npy file each (default: random)")
    parser.add_argument("--kernels", choices=KERNELS, default="default", help="LiteRT's")
    args, count = parser.parse_args(), 0
    if args.model.suffix.lower() == ".onnx":
        tensors = on_onnxruntime(args.model, args.inputs)
    else:
        tensors = on_litert(args.model, args.inputs, args.kernels)
    for line in lines(tensors):
        print_line(line)
        count += 1
    print_line(f"end {count}")


if __name__ == "__main__":
    main()
