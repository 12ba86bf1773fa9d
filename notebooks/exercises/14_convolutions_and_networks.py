"""The checks of the exercises in 14_convolutions_and_networks.ipynb."""

import numpy as np

from lowpcl.tools.course.exercises import exercise, require_equal


@exercise(hint="divmod splits a number into two places. How many windows fit across the image?")
def gather(yours):
    for shape, size, stride in ((3, 3, 1), 2, 1), ((4, 6, 2), 2, 2), ((5, 8, 3), 3, 2):
        image = np.arange(np.prod(shape)).reshape(shape)
        tops, lefts = (range(0, side - size + 1, stride) for side in shape[:2])
        rows = [image[y : y + size, x : x + size].ravel() for y in tops for x in lefts]
        for (row, column), element in np.ndenumerate(rows):
            require_equal(yours(image, size, stride, row, column), element)


@exercise(hint="An output sees one channel. Which of the three arrays does the stride shrink?")
def depthwise_intensity(yours):
    for side, channels, size, stride in (8, 4, 3, 1), (112, 32, 3, 2), (7, 960, 5, 2), (1, 1, 1, 1):
        image, w = np.ones((side, side, channels)), np.ones((size, size, channels))
        out = image[::stride, ::stride]
        expected = 2 * out.size * w[..., 0].size / (image.size + w.size + out.size)
        require_equal(yours(side, channels, size, stride), expected, rtol=1e-6)
