"""Sets of physical CPUs, as hypervisors print them."""

import re

MAX_CPUS = 16384


def parse_cpu_list(text: str) -> frozenset[int]:
    """The text "0-1,4" is {0, 1, 4}."""
    ranges = re.findall(r"([0-9]{1,5})(?:-([0-9]{1,5}))?", text)
    spans = (range(int(first), min(int(last or first), MAX_CPUS) + 1) for first, last in ranges)
    return frozenset().union(*spans)
