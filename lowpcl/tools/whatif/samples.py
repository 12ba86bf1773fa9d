"""A data set, which is read a few samples at a time, and its labels."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from lowpcl.core import checks
from lowpcl.core.checks import Array
from lowpcl.core.values import plain
from lowpcl.tools.diagnose.reading.samples import PICTURES, from_picture, real_range
from lowpcl.tools.networks.graph import Model
from lowpcl.tools.networks.inputs import Batch, check_inputs, fitted
from lowpcl.tools.networks.plans import Plan, mixes_samples
from lowpcl.viz.wording import counted


class Samples(NamedTuple):
    """`read` takes the positions of some samples, and gives them as `run` takes x."""

    size: int
    read: Callable[[Array], Any]
    names: Sequence[str] = ()  # of pictures, within their folder


def _in_counting_order(path: Path) -> list[str | int]:
    """2.png comes before 10.png."""
    parts = re.split(r"(\d+)", path.as_posix())
    return [int(part) if place % 2 else part for place, part in enumerate(parts)]


def pictures_in(folder: Path, model: Model, span: Sequence[float] | None = None) -> Samples:
    """`span` has the real values of black and white, as the commands' --range does."""
    if not folder.is_dir():
        raise ValueError(f"{folder} is no folder; pass a folder of pictures, or an array")
    found = (path.relative_to(folder) for path in folder.rglob("*"))
    visible = (path for path in found if not any(part.startswith(".") for part in path.parts))
    paths = sorted((p for p in visible if p.suffix.lower() in PICTURES), key=_in_counting_order)
    if not paths:
        raise ValueError(f"{folder} holds no PNG or JPEG file")
    if len(model.inputs) > 1:
        raise ValueError(f"the model has {len(model.inputs)} inputs; pass x as a list of arrays")
    tensor, span = model.tensors[model.inputs[0]], span or real_range(model, model.inputs[0])

    def read(positions: Array) -> Array:
        return np.concatenate([from_picture(folder / paths[i], tensor, span)[0] for i in positions])

    return Samples(len(paths), read, [path.as_posix() for path in paths])


def _first_of(x: Any) -> Any:
    if isinstance(x, Mapping):
        return {name: _first_of(item) for name, item in x.items()}
    if isinstance(x, list | tuple):
        return [_first_of(item) for item in x]
    return np.asarray(plain(x))[:1]


def as_samples(model: Model, x: Any) -> tuple[Model, Samples]:
    """x is a folder of pictures, or a batch. The model is fitted to one of its samples."""
    checks.check_instance("model", model, Model)
    if isinstance(x, Samples):
        return model, x
    if isinstance(x, str | os.PathLike):
        return model, pictures_in(Path(x).expanduser(), model)
    if model.open_sizes and not any(shape[0] for shape in model.open_sizes.values()):
        model = fitted(model, _first_of(x))  # even where a layer would mix the samples
    else:
        model = fitted(model, x)
    whole = check_inputs(model, x)
    if not whole.size:
        raise ValueError("x holds no sample; pass one or more")
    arrays = [checks.on_host("x", whole.values[index]) for index in model.inputs]

    def read(positions: Array) -> Any:
        some = arrays if whole.size == 1 else [array[positions] for array in arrays]
        return some if len(some) > 1 else some[0]

    return model, Samples(whole.size, read)


def parts_of(plan: Plan, samples: Samples, elements: int) -> list[Array]:
    """The positions of the samples that run together, with so many elements in a tensor at most."""
    largest = max(tensor.size for tensor in plan.tensors.values() if tensor.data is None)
    most = max(elements // largest, 1)
    if any(mixes_samples(layer, plan.sample) for layer in plan.layers.values()):
        most = 1
    return np.array_split(np.arange(samples.size), -(-samples.size // most))


def read_part(model: Model, samples: Samples, positions: Array) -> Batch:
    return check_inputs(model, samples.read(positions))


def _labels_by_name(
    path: Path, entries: Sequence[tuple[str, float]], names: Sequence[str]
) -> list[float]:
    """A line may leave out a picture's subfolder, if it then still fits only one picture."""
    by_name: dict[str, float] = {}
    for key, label in entries:
        if by_name.setdefault(key, label) != label:
            raise ValueError(
                f"{path} gives {key} two labels; name each picture once, with its subfolder"
            )
    pictures: dict[str, str] = {}
    for name in names:
        key = name if name in by_name else Path(name).name
        if key not in by_name:
            raise ValueError(f"{path} has no label for {name}; add one")
        if key in pictures:
            raise ValueError(
                f"{path} has one label, of {key}, for both {pictures[key]} and {name}; "
                "name each picture with its subfolder"
            )
        pictures[key] = name
    return [by_name[key] for key in pictures]


def _labels_in_text(path: Path, names: Sequence[str]) -> list[float]:
    """Numbers in the samples' order, or on each line a picture's name and then its number."""
    lines = [line.strip() for line in path.read_text("utf-8-sig").splitlines()]
    numbers: list[float] = []
    entries: list[tuple[str, float]] = []
    for place, line in enumerate(lines, 1):
        try:
            named = re.fullmatch(r'"?(.+\.(?:png|jpe?g))"?[\s,;]+(\S+)', line, re.IGNORECASE)
            if named:
                entries.append((named[1].replace("\\", "/").removeprefix("./"), float(named[2])))
            else:
                numbers += [float(word) for word in re.findall(r"[^\s,;]+", line)]
        except ValueError:
            if place > 1:  # the first line may be a heading
                raise ValueError(
                    f"{path}, line {place}, is {line!r}; give a class's number"
                ) from None
    if not entries:
        return numbers
    if not names:
        raise ValueError(f"{path} names pictures, but x is no folder; give the numbers alone")
    return _labels_by_name(path, entries, names)


def as_labels(labels: Any, samples: Samples) -> Array:
    """The right class for each prediction, as [samples, predictions in a sample]."""
    if isinstance(labels, str | os.PathLike):
        path = Path(labels).expanduser()
        is_numpy = path.suffix.lower() == ".npy"
        labels = np.load(path) if is_numpy else _labels_in_text(path, samples.names)
    values = np.atleast_1d(labels)
    if values.dtype.kind not in "iuf" or np.any(values != np.rint(values)):
        raise ValueError("labels must be the numbers of classes, counted from 0")
    if len(values) != samples.size and samples.size > 1:
        raise ValueError(
            f"there are {counted(len(values), 'label')} for {counted(samples.size, 'sample')}; "
            "give one for each"
        )
    return values.astype(np.int64).reshape(samples.size, -1)
