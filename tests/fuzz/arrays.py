"""Random values, laid out with random strides inside a margin that nothing may touch."""

import numpy as np

MARGIN = 64  # elements, which is more than any vector
FILL = 0xA5


def random_values(generator, type, shape):
    """Mostly halves and small integers, with which few products or sums round."""
    if type == "bool":
        return np.asarray(generator.random(shape) < 0.5)
    if "float" in type:
        values = generator.integers(-8, 9, shape) / 2
        rare = generator.choice([np.nan, np.inf, -np.inf, -0.0, 100, 1e-40], shape)
        share = generator.choice([0, 0, 0, 0.03, 0.2])
        return np.where(generator.random(shape) < share, rare, values).astype(type)
    info = np.iinfo(type)
    small = generator.integers(max(info.min, -5), 7, shape, type)
    wide = generator.integers(info.min, info.max, shape, type, endpoint=True)
    rare = generator.choice(np.array([info.min, info.max, info.max - 1], type), shape)
    large = np.where(generator.random(shape) < 0.3, rare, wide)
    return np.where(generator.random(shape) < generator.choice([0, 0, 0.1, 1]), large, small)


class Layout:
    """`array` is a view into a larger buffer whose other bytes are all FILL."""

    def __init__(self, rng, type, shape, may_broadcast):
        is_plain = rng.random() < 0.55
        kinds = [1, 1, 1, -1, 2, -2] + [0] * may_broadcast
        steps = [1 if is_plain else rng.choice(kinds) for _ in shape]
        order = list(range(len(shape)))
        if not is_plain:
            rng.shuffle(order)
        padding = 0 if is_plain else rng.choice([0, 0, 3])
        size, strides, span, start = np.dtype(type).itemsize, [0] * len(shape), 1, MARGIN
        for axis in reversed(order):
            strides[axis] = steps[axis] * span * size
            if steps[axis] < 0:
                start += max(0, shape[axis] - 1) * -steps[axis] * span
            span *= max(1, abs(steps[axis]) * shape[axis]) + padding
        self.buffer = np.full((span + 2 * MARGIN) * size, FILL, np.uint8)
        self.array = np.ndarray(shape, type, self.buffer, start * size, strides)
        self.strides = tuple(stride // size for stride in strides)

    def fill(self, values):
        self.buffer[:] = FILL
        if values is not None:
            self.array[...] = values

    def is_clean_outside(self):
        kept = self.array.copy()
        self.array.view(f"u{self.array.itemsize}")[...] = int.from_bytes([FILL] * kept.itemsize)
        is_clean = (self.buffer == FILL).all()
        self.array[...] = kept
        return is_clean
