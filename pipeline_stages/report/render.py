"""A summary as text, laid out like R's, and as HTML."""

import html
import math

import pandas as pd

MAX_ROWS = 200
STARS = {0.001: "***", 0.01: "**", 0.05: "*", 0.1: "."}
LEGEND = "Significance: " + ", ".join(f"{mark} p < {level}" for level, mark in STARS.items())


def as_text(title: str, table: pd.DataFrame, letter: str, notes: list[str]) -> str:
    cells, notes = _cells(table, letter, notes)
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = [
        "  ".join(
            [name.ljust(widths[0]), *map(str.rjust, numbers, widths[1:-1], strict=True), stars]
        ).rstrip()
        for name, *numbers, stars in cells
    ]
    return "\n".join([title, "", *lines, "", *notes])


def as_html(title: str, table: pd.DataFrame, letter: str, notes: list[str]) -> str:
    (header, *body), notes = _cells(table, letter, notes)

    def row(cells: list[str], tag: str) -> str:
        sides = ["left", *["right"] * (len(cells) - 2), "left"]
        pairs = zip(map(html.escape, cells), sides, strict=True)
        items = (f'<{tag} style="text-align:{side}">{cell}</{tag}>' for cell, side in pairs)
        return f"<tr>{''.join(items)}</tr>"

    # The classes keep MathJax from reading dollar signs in names as formulas.
    return (
        f'<div class="tex2jax_ignore mathjax_ignore"><p><b>{html.escape(title)}</b></p>'
        f"<table><thead>{row(header, 'th')}</thead>"
        f"<tbody>{''.join(row(cells, 'td') for cells in body)}</tbody></table>"
        f"<p>{'<br>'.join(map(html.escape, notes))}</p></div>"
    )


def term_label(key: str | tuple[int, str]) -> str:
    return key if isinstance(key, str) else f"{key[0]}: {key[1]}"


def _cells(table: pd.DataFrame, letter: str, notes: list[str]) -> tuple[list[list[str]], list[str]]:
    """The rows to show, header first, and the notes with what those rows need."""
    columns = {"estimate": ("Estimate", ".6g")}
    if table["stdError"].notna().any():
        columns["stdError"] = "Std. Error", ".6g"
        columns["statistic"] = f"{letter} value", ".2f"
        columns["pValue"] = f"Pr(>|{letter}|)", ".3g"
        notes = [LEGEND, *notes]
    for name, heading in {"oddsRatio": "Odds Ratio", "rateRatio": "Rate Ratio"}.items():
        if name in table:
            columns = dict([*columns.items()][:1]) | {name: (heading, ".6g")} | columns
    if len(table) > MAX_ROWS:
        notes = [f"{len(table) - MAX_ROWS:,} more terms are in coefficientTable.", *notes]
    cells = [["", *(heading for heading, _ in columns.values()), ""]]
    for key, row in table.head(MAX_ROWS).iterrows():
        numbers = [_number(name, row[name], style) for name, (_, style) in columns.items()]
        stars = next((mark for level, mark in STARS.items() if row["pValue"] < level), "")
        cells.append([term_label(key), *numbers, stars])
    return cells, notes


def _number(name: str, value: float, style: str) -> str:
    if math.isnan(value):
        return "NA"
    return "<1e-300" if name == "pValue" and value < 1e-300 else format(value, style)
