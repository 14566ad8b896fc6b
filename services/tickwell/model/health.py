"""A server's health level."""


def health(cpu: float, memory: float) -> int:
    """From 5 (excellent) to 1, given percentages."""
    if cpu > 90 or memory > 95:
        return 1
    if cpu > 80 or memory > 90:
        return 2
    if cpu > 50 or memory > 80:
        return 3
    return 4 if cpu > 25 else 5
