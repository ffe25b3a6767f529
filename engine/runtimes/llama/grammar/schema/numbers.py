"""A regular expression for the decimal numbers between two bounds."""

from keepwarm.engine.runtimes.llama.grammar.schema.patterns import either

DECIMALS = 12
UNIT: int = 10**DECIMALS
LARGEST = 10**16 - 1  # as in llama.cpp's rule for any number


def between(low: int, high: int) -> str:
    """Both are included, and are counted in the last of `DECIMALS` places."""
    sides = [magnitudes(max(0, low), high)] if high >= 0 else []
    if low < 0:
        sides.append("-" + magnitudes(max(0, -high), -low))
    return f"^{either(sides)}$"


def magnitudes(low: int, high: int) -> str:
    (first, above), (last, below) = divmod(low, UNIT), divmod(high, UNIT)
    if first == last:
        return either([f"{first}{fraction(above, below)}"])
    options = [f"{first}{fraction(above, UNIT - 1)}", f"{last}{fraction(0, below)}"]
    if first + 1 < last:
        options.append(integers(first + 1, last - 1) + fraction(0, UNIT - 1))
    return either(options)


def integers(low: int, high: int) -> str:
    lengths = range(len(str(low)), len(str(high)) + 1)
    return either(
        digits(str(max(low, 10 ** (n - 1))), str(min(high, 10**n - 1)), may_end=False)
        for n in lengths
    )


def fraction(low: int, high: int) -> str:
    places = digits(f"{low:0{DECIMALS}}", f"{high:0{DECIMALS}}", may_end=True)
    return f"([.]{places})" + "?" * (low == 0)


def digits(low: str, high: str, *, may_end: bool) -> str:
    """Strings between two of one length. With `may_end`, zeros after the first may be left off."""
    if not low.strip("0") and not high.strip("9"):
        return f"[0-9]{{{1 if may_end else len(low)},{len(low)}}}"
    if len(low) == 1:
        return f"[{low}-{high}]"

    def rest(least: str, most: str) -> str:
        return f"({digits(least, most, may_end=may_end)})" + "?" * (may_end and not int(least))

    first, last, zeros, nines = int(low[0]), int(high[0]), "0" * len(low[1:]), "9" * len(low[1:])
    if first == last:
        return f"[{first}]{rest(low[1:], high[1:])}"
    options = [f"[{first}]{rest(low[1:], nines)}", f"[{last}]{rest(zeros, high[1:])}"]
    if first + 1 < last:
        options.append(f"[{first + 1}-{last - 1}]{rest(zeros, nines)}")
    return either(options)
