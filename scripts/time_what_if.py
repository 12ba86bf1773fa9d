"""The time and memory of what_if beside plain run, on random pictures.

python scripts/time_what_if.py MODEL.tflite [PICTURES [PICTURES_BY_LAYER]]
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


def main(path, count=1000, count_by_layer=100):
    model = lowpcl.load_tflite(path)
    tensor, count, count_by_layer = model.tensors[model.inputs[0]], int(count), int(count_by_layer)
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
    found, seconds = timed(lambda: lowpcl.what_if(model, x, **widths))
    print(f"peak memory: {before} MB after 26 pictures, and {peak_megabytes()} MB after {count}")

    # Batches of 10 are quicker than one of all, so this is the stricter measure.
    parts = np.split(x, range(10, count, 10))
    lowpcl.run(model, parts[0])
    plain = timed(lambda: [lowpcl.run(model, part) for part in parts])[1]
    print(f"run: {plain:.1f} s. what_if: {seconds:.1f} s for {len(found.rows)} rows,", end=" ")
    print(f"or {seconds / len(found.rows) / plain:.2f} times run for each")
    if count_by_layer:
        some, plain = x[:count_by_layer], plain * count_by_layer / count
        found, seconds = timed(lambda: lowpcl.what_if(model, some, weight_bits=[6], by_layer=True))
        print(
            f"by layer, on {len(some)} pictures: {seconds:.1f} s for {len(found.rows)} rows,",
            end=" ",
        )
        print(f"or {seconds / len(found.rows) / plain:.2f} times run for each")


if __name__ == "__main__":
    main(*sys.argv[1:])
