"""TFLite_Detection_PostProcess, which ends an SSD model: it decodes boxes and keeps the best."""

from dataclasses import dataclass

import numpy as np

from lowpcl.core import checks
from lowpcl.core.checks import FLOAT32, UINT8, Array
from lowpcl.core.steps import Step
from lowpcl.core.values import QParams
from lowpcl.tools.networks.operators.base import Operator
from lowpcl.tools.networks.operators.operands import as_real, check_quantized, decode
from lowpcl.tools.networks.operators.rulebook import Rulebook
from lowpcl.tools.networks.operators.steps import Formula
from lowpcl.tools.networks.tensors import TensorInfo


def _area(sides: Array) -> Array:
    return np.asarray(sides[..., 0] * sides[..., 1])


def _overlaps(box: Array, others: Array) -> Array:
    """Intersection over union. A box is (top, left, bottom, right)."""
    sides = np.minimum(box[2:], others[:, 2:]) - np.maximum(box[:2], others[:, :2])
    shared = _area(np.maximum(sides, 0))
    return np.asarray(
        shared / (_area(box[2:] - box[:2]) + _area(others[:, 2:] - others[:, :2]) - shared)
    )


def _falling(scores: Array) -> Array:
    """The order from the highest score down. Equal scores keep their order."""
    return np.argsort(-scores, kind="stable")


def _real(tensor: TensorInfo, values: Array) -> Array:
    return decode(values, tensor.per_tensor) if tensor.params else values


@dataclass(frozen=True)
class Detection(Operator):
    """The options have the names that files give them.

    `offsets` [1, boxes, 4] move and stretch the `anchors` [boxes, 4], which are (y, x, height,
    width). `scores` is [1, boxes, classes], and may begin with a class for the background. The
    results are the corners, classes and scores of the best boxes, and then their number.
    """

    name = "detection"
    max_detections: int
    num_classes: int
    nms_score_threshold: float
    nms_iou_threshold: float
    y_scale: float
    x_scale: float
    h_scale: float
    w_scale: float
    max_classes_per_detection: int = 1
    use_regular_nms: bool = False  # whether each class keeps boxes of its own
    detections_per_class: int = 100

    def __post_init__(self) -> None:
        for name in ("max_detections", "num_classes", "detections_per_class"):
            checks.as_integer(name, getattr(self, name), 1)
        for name in ("nms_score_threshold", "y_scale", "x_scale", "h_scale", "w_scale"):
            as_real(name, getattr(self, name))
        if not 0 < as_real("nms_iou_threshold", self.nms_iou_threshold) <= 1:
            raise ValueError(f"nms_iou_threshold is {self.nms_iou_threshold}; keep it in (0, 1]")
        if self.max_classes_per_detection != 1:
            raise ValueError(
                f"max_classes_per_detection is {self.max_classes_per_detection}, and lowpcl takes "
                "only 1, since LiteRT leaves the order of equal scores to its C++ library"
            )

    def infer(
        self, offsets: TensorInfo, scores: TensorInfo, anchors: TensorInfo, *, to: QParams | None
    ) -> tuple[TensorInfo, ...]:
        for name, x in {"offsets": offsets, "scores": scores, "anchors": anchors}.items():
            if x.dtype != FLOAT32:
                check_quantized(name, x, (UINT8,))
        boxes, classes = anchors.size // 4, self.num_classes
        fits = anchors.shape == (boxes, 4) and len(offsets.shape) == 3
        fits = fits and offsets.shape[:2] == (1, boxes) and offsets.shape[2] >= 4
        if not fits or scores.shape not in ((1, boxes, classes), (1, boxes, classes + 1)):
            raise ValueError(
                f"offsets, scores and anchors have shapes {offsets.shape}, {scores.shape} and "
                f"{anchors.shape}; make them (1, boxes, 4), (1, boxes, {classes}) and (boxes, 4)"
            )
        most = self.max_detections
        return tuple(TensorInfo.of(s, FLOAT32) for s in ((1, most, 4), (1, most), (1, most), (1,)))

    def written(self, *results: Array) -> tuple[Array, ...]:
        """Where runtimes write each result. Elsewhere lowpcl has 0, and they have stale memory."""
        *lists, count = results
        rows = self.max_detections if self.use_regular_nms else count.item()
        masks = [np.indices(values.shape)[1] < rows for values in lists]
        return (*masks, np.ones(count.shape, bool))

    def _corners(self, offsets: Array, anchors: Array) -> Array:
        scales = np.array([self.y_scale, self.x_scale, self.h_scale, self.w_scale], FLOAT32)
        moves, sizes = offsets[:, :4].astype(np.float64) / scales, anchors[:, 2:]
        centres = (moves[:, :2] * sizes + anchors[:, :2]).astype(FLOAT32)
        halves = (0.5 * np.exp(moves[:, 2:]) * sizes).astype(FLOAT32)
        return np.hstack([centres - halves, centres + halves])

    def _survivors(self, corners: Array, scores: Array, most: int) -> list[int]:
        """Non-maximum suppression: the best box that is left removes all that it overlaps."""
        left = _falling(scores)
        left = left[scores[left] >= np.float32(self.nms_score_threshold)]
        kept: list[int] = []
        while left.size and len(kept) < most:
            best, left = left[0], left[1:]
            kept.append(best)
            overlaps = _overlaps(corners[best], corners[left])
            left = left[~(overlaps > np.float32(self.nms_iou_threshold))]  # empty boxes give NaN
        return kept

    def _choose(self, corners: Array, scores: Array) -> tuple[Array, Array]:
        """The box and the class of each detection."""
        if not self.use_regular_nms:
            boxes = np.array(self._survivors(corners, scores.max(1), self.max_detections), int)
            return boxes, scores[boxes].argmax(1)
        most = min(self.detections_per_class, self.max_detections)
        by_class = [self._survivors(corners, column, most) for column in scores.T]
        boxes = np.concatenate(by_class).astype(int)
        classes = np.repeat(np.arange(self.num_classes), [len(kept) for kept in by_class])
        best = _falling(scores[boxes, classes])[: self.max_detections]
        return boxes[best], classes[best]

    def plan(self, book: Rulebook, y: tuple[TensorInfo, ...], *operands: TensorInfo) -> Step:
        book.rule("detection")

        def detect(*values: Array) -> tuple[Array, ...]:
            offsets, scores, anchors = map(_real, operands, values)
            scores = scores[0, :, -self.num_classes :]
            with np.errstate(all="ignore"):
                corners = self._corners(offsets[0], anchors)
                boxes, classes = self._choose(corners, scores)
            *lists, count = (np.zeros(result.shape, FLOAT32) for result in y)
            found = (corners[boxes], classes, scores[boxes, classes])
            for result, rows in zip(lists, found, strict=True):
                result[0, : len(boxes)] = rows
            count[0] = len(boxes)
            return (*lists, count)

        return Formula(detect)
