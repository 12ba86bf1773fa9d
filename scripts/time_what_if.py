"""The time and memory of what_if beside plain run, on random pictures.

python scripts/time_what_if.py MODEL.tflite [PICTURES [by-layer]]
"""

import resource
import sys
import time

import numpy as np

import lowpcl


def timed(call):
    start = time.perf_counter()
    result = call()
    return result, time.perf_counter() - start


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024


def main(path, count=1000, mode="whole"):
    model = lowpcl.load_tflite(path)
    tensor, count = model.tensors[model.inputs[0]], int(count)
    limits, shape = np.iinfo(tensor.dtype), (count, *tensor.shape[1:])
    x = np.random.default_rng(0).integers(limits.min, limits.max, shape, tensor.dtype)
    widths = {"weight_bits": [6], "activation_bits": [6]}
    widths |= {"accumulator_bits": [20], "multiplier_bits": [8]}

    few = lowpcl.what_if(model, x[:26], **widths)  # this also builds the kernels
    narrowed = lowpcl.run(lowpcl.narrow(model, weight_bits=6), x[:26])
    assert few.rows[0].agreement == np.mean(
        narrowed.argmax(1) == lowpcl.run(model, x[:26]).argmax(1)
    )
    before = peak_megabytes()

    # In batches of 10, as one of all would take gigabytes. Before and after, as speed may drift.
    parts = np.split(x, range(10, count, 10))
    lowpcl.run(model, parts[0])
    plain = timed(lambda: [lowpcl.run(model, part) for part in parts[::2]])[1]
    if mode == "by-layer":
        widths = {"weight_bits": [6], "by_layer": True}
    found, seconds = timed(lambda: lowpcl.what_if(model, x, **widths))
    plain += timed(lambda: [lowpcl.run(model, part) for part in parts[1::2]])[1]
    rows = len(found.rows)
    print(f"run: {plain:.1f} s. what_if: {seconds:.1f} s for {rows} rows and the unchanged model,")
    print(f"or {seconds / rows / plain:.2f} times run for each row")
    print(f"peak memory: {before} MB after 26 pictures, and {peak_megabytes()} MB after {count}")


if __name__ == "__main__":
    main(*sys.argv[1:])
