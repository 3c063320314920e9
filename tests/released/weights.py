"""Weights that follow from their names, so that a stored policy need not be kept whole."""

import zlib

import numpy as np


def made_up(name, shape):
    return (np.random.RandomState(zlib.crc32(name.encode())).standard_normal(shape) * 0.1).astype(np.float32)
