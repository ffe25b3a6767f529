"""Comparing lists of tokens."""


def common_length(a: list[int], b: list[int], a_start: int = 0, b_start: int = 0) -> int:
    most, same, stride = min(len(a) - a_start, len(b) - b_start), 0, 256
    while stride:
        i, j = a_start + same, b_start + same
        if same + stride <= most and a[i : i + stride] == b[j : j + stride]:
            same += stride
        else:
            stride //= 4
    return same
