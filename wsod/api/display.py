"""Results that show themselves as text and tables in a notebook."""

from collections.abc import Iterable, Mapping, Sequence
from html import escape
from typing import Any

from wsod.evaluation.descriptions import METRIC_NAMES, format_estimate

Json = Mapping[str, Any]
Table = Sequence[Sequence[object]]  # the first row holds the headings


class Metrics(dict[str, Any]):
    """A dictionary of metrics in percent. `print` and notebooks show sentences about them.

    Args:
        content: The metrics.
        lines: The sentences.
        table: Rows that a notebook shows too, of which the first holds the headings.
    """

    def __init__(self, content: Json, lines: Iterable[str] = (), table: Table = ()) -> None:
        super().__init__(content)
        self._lines = list(lines)
        self._table = table

    def __str__(self) -> str:
        return "\n".join(self._lines)

    def _repr_html_(self) -> str:
        return render_html(self._lines, self._table)


def render_html(lines: Iterable[str], table: Table = ()) -> str:
    """Render `lines` as paragraphs, followed by `table`. All text is escaped."""
    paragraphs = "".join(f"<p>{escape(line.strip())}</p>" for line in lines if line.strip())
    rows = []
    for index, row in enumerate(table):
        tag = "td" if index else "th"
        cells = "".join(f"<{tag}>{escape(str(cell))}</{tag}>" for cell in row)
        rows.append(f"<tr>{cells}</tr>")
    table_html = f"<table>{''.join(rows)}</table>" if rows else ""
    # The classes keep a notebook from typesetting text between dollar signs.
    return f'<div class="tex2jax_ignore mathjax_ignore">{paragraphs}{table_html}</div>'


def build_class_table(metrics: Json) -> Table:
    """Tabulate each class's box scores in `metrics`, on whichever ground truth has more objects."""
    candidates = filter(None, (metrics.get("box_metrics"), metrics.get("test_annotations")))
    scores = max(candidates, key=lambda candidate: candidate["objects"], default=None)
    if scores is None:
        return ()
    rows = [
        [label, values["objects"], *(format_estimate(values[key]) for key in ("ap", "precision", "recall"))]
        for label, values in scores["classes"].items()
    ]
    return [["Class", "Objects", "AP", "Precision", "Recall"], *rows]


def build_change_table(change: Json) -> Table:
    """Tabulate the estimates of both models in `change`, and their differences."""
    rows = [
        [
            name,
            format_estimate(change[key]["before"]),
            format_estimate(change[key]["after"]),
            format_estimate(change[key]["difference"], signed=True),
        ]
        for key, name in METRIC_NAMES.items()
    ]
    return [["Metric", "Before", "After", "Difference"], *rows]
