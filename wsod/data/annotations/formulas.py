"""Reversible escaping of CSV cells that a spreadsheet would evaluate as formulas."""

import re

# Text that already looks escaped is escaped again, so that unescaping is the exact inverse.
FORMULA_START_PATTERN = re.compile(r"'*[=+\-@\t\r]")
SPREADSHEET_ESCAPE_PATTERN = re.compile(r"^'(?=[=+\-@])")


def escape_formula(text: str) -> str:
    """Prefix `text` with an apostrophe if it starts like a formula."""
    return f"'{text}" if FORMULA_START_PATTERN.match(text) else text


def unescape_formula(cell: str) -> str:
    """Remove the apostrophe that `escape_formula` added to `cell`, if any."""
    return cell[1:] if cell.startswith("'") and FORMULA_START_PATTERN.match(cell) else cell


def strip_spreadsheet_escape(cell: str) -> str:
    """Remove an apostrophe that directly precedes a formula character in `cell`, from a user's table."""
    return SPREADSHEET_ESCAPE_PATTERN.sub("", cell)
