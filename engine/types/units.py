"""Sizes and counts as people write them."""

SIZE_UNITS = {"B": 1, "kB": 10**3, "MB": 10**6, "GB": 10**9, "TB": 10**12}


def format_size(size: int) -> str:
    for unit, scale in SIZE_UNITS.items():
        if size < 999.5 * scale:
            return f"{size / scale:.3g} {unit}"
    return f"{size / scale:.0f} {unit}"


def format_count(count: int) -> str:
    """As models are named: 135M, 7.6B."""
    return f"{count / 1e9:.1f}B" if count >= 999.5e6 else f"{count / 1e6:.3g}M"
