"""The checks of the exercises in 14_convolutions_and_networks.ipynb."""

import numpy as np

from lowpcl.tools.course.exercises import exercise, require_equal


class Image:
    """Gives out one element. An array could be copied unseen."""

    def __init__(self, values):
        self._values, self.shape, self._is_read = values, values.shape, False

    def __repr__(self):
        return f"an image of shape {self.shape}"

    def __len__(self):
        return len(self._values)

    def __array__(self, *args, **options):
        raise TypeError("that would copy the image; read one element, as image[y, x, channel]")

    def __getitem__(self, index):
        places = index if isinstance(index, tuple) else (index,)
        if self._is_read or not all(isinstance(place, int | np.integer) for place in places):
            raise IndexError("read just one element, as image[y, x, channel]")
        self._is_read, part = True, self._values[index]
        return Image(part) if part.ndim else part


@exercise(hint="divmod splits a number into two places. How many windows fit across the image?")
def gather(yours):
    for shape, size, stride in ((3, 3, 1), 2, 1), ((4, 6, 2), 2, 2), ((5, 8, 3), 3, 2):
        image = np.arange(np.prod(shape)).reshape(shape)
        tops, lefts = (range(0, side - size + 1, stride) for side in shape[:2])
        rows = [image[y : y + size, x : x + size].ravel() for y in tops for x in lefts]
        for (row, column), element in np.ndenumerate(rows):
            require_equal(yours(Image(image), size, stride, row, column), element)


@exercise(hint="An output sees one channel. Which of the three arrays does the stride shrink?")
def depthwise_intensity(yours):
    for side, channels, size, stride in (8, 4, 3, 1), (112, 32, 3, 2), (7, 960, 5, 2), (1, 1, 1, 1):
        image, w = np.ones((side, side, channels)), np.ones((size, size, channels))
        out = image[::stride, ::stride]
        expected = 2 * out.size * w[..., 0].size / (image.size + w.size + out.size)
        require_equal(yours(side, channels, size, stride), expected, rtol=1e-6)
