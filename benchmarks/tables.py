"""Print benchmark results as Markdown tables."""


def print_header(title: str, *columns: str) -> None:
    """Print `title` as a heading, and start a table with `columns`."""
    print(f"\n### {title}\n")
    print_row(*columns)
    print("|" + "---|" * len(columns))


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def format_milliseconds(seconds: float) -> str:
    milliseconds = 1000 * seconds
    return f"{milliseconds:,.0f}" if milliseconds >= 100 else f"{milliseconds:.3g}"


def format_speedup(baseline_seconds: float, seconds: float) -> str:
    return f"{baseline_seconds / seconds:.1f} ×"


def format_check(passed: bool) -> str:
    return "yes" if passed else "NO"
