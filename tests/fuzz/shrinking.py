"""Shrinks a failure to few operators and a plain setup."""


def shrunk(specimen, setup, fails):
    """`fails` tells whether a specimen still goes wrong in a setup."""
    while True:
        before = (len(specimen.operators), setup)
        specimen = _fewest_operators(specimen, lambda part, setup=setup: fails(part, setup))
        while simpler := next((s for s in setup.simpler() if fails(specimen, s)), None):
            setup = simpler
        if before == (len(specimen.operators), setup):
            return specimen, setup


def _fewest_operators(specimen, fails):
    """Takes out ever shorter runs of operators, the last first."""
    length = len(specimen.operators) // 2
    while length:
        stop = len(specimen.operators)
        while stop > 0:
            start, count = max(stop - length, 0), len(specimen.operators)
            kept = [*range(start), *range(stop, count)]
            part = specimen.only(kept) if kept else None
            if part is not None and len(part.operators) < count and fails(part):
                specimen = part
            stop = start
        length //= 2
    return specimen
