"""Time `lowpcl verify` on a serial log of every layer, with part of one layer overwritten.

It runs with all presets, and then with the model's own alone.

python scripts/time_verify.py MODEL.tflite [--layer N] [--per-line COUNT]
"""

import argparse
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import lowpcl
from lowpcl.tools.diagnose.reading.samples import seeded


def write_log(path, model, spoiled_layer, per_line):
    x, _ = seeded(model, model.inputs[0], 0, 0)
    index = model.layers[spoiled_layer].output
    spoiled = lowpcl.reference.trace(model, x)[index].values.copy()
    spoiled.ravel()[spoiled.size // 2 :][:100] = 85
    values = lowpcl.reference.trace(model, x, given={index: spoiled})
    with path.open("w") as log:
        for number, layer in enumerate(model.layers):
            words = [*map(str, values[layer.output].values.ravel().tolist())]
            print(f"[{number:5}.000000] layer {number}", file=log)
            for start in range(0, len(words), per_line):
                print(f"[{number:5}.{start:06}]", *words[start : start + per_line], file=log)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--layer", type=int, default=4)
    parser.add_argument("--per-line", type=int, default=16)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "board.log")
        model = lowpcl.load_tflite(args.model)
        write_log(log, model, args.layer, args.per_line)
        print(f"{log.stat().st_size >> 20} MB of log")
        for options in ([], ["--like", model.preset().name]):
            command = [sys.executable, "-m", "lowpcl", "verify", args.model, log, *options]
            before = resource.getrusage(resource.RUSAGE_CHILDREN)
            printed = subprocess.run(command, stdout=subprocess.PIPE, text=True).stdout
            after = resource.getrusage(resource.RUSAGE_CHILDREN)
            assert f"Layer {args.layer}," in printed and "Cause: overwritten" in printed
            seconds = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
            print(
                f"{' '.join(options) or 'all presets'}: {seconds:.1f} s of processor time", end=", "
            )
            print(f"{after.ru_maxrss >> 10} MB at the peak")


if __name__ == "__main__":
    main()
