"""Layers in plain NumPy, as references."""

import numpy as np


def softmax(x):
    powers = np.exp(x - x.max(axis=-1, keepdims=True))
    return powers / powers.sum(axis=-1, keepdims=True)


def windows(x, size, stride, padding, dilation=(1, 1), fill=0):
    """[batch, channels, height, width, window's height, window's width]"""
    padded = np.pad(x, [(0, 0), (0, 0), *((side, side) for side in padding)], constant_values=fill)
    reach = [(count - 1) * step + 1 for count, step in zip(size, dilation, strict=True)]
    all_places = np.lib.stride_tricks.sliding_window_view(padded, reach, (2, 3))
    return all_places[:, :, :: stride[0], :: stride[1], :: dilation[0], :: dilation[1]]


def convolution(x, weight, stride=(1, 1), padding=(0, 0), dilation=(1, 1)):
    groups = x.shape[1] // weight.shape[1]
    patches = np.split(windows(x, weight.shape[2:], stride, padding, dilation), groups, 1)
    parts = [
        np.tensordot(seen, own, ([1, 4, 5], [1, 2, 3]))
        for seen, own in zip(patches, np.split(weight, groups), strict=True)
    ]
    return np.concatenate(parts, -1).transpose(0, 3, 1, 2)
