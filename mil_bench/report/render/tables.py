"""One table as Markdown, LaTeX and CSV."""

import csv
import io
import textwrap
from collections.abc import Iterable, Sequence

from tabulate import tabulate

from mil_bench.report.document import Entry, Table
from mil_bench.report.render.escape import latex, markdown
from mil_bench.text import to_cell

MARKDOWN_WIDTH = 130  # characters
LATEX_WIDTH = 88  # characters of \footnotesize across the text of a plain article
LATEX_HEIGHT = 32  # lines, leaving room for the caption
LATEX_WRAP = 36  # a longer name is broken into lines

# Shrinks a box that is wider than the line, as in a two-column paper, and leaves any other alone.
_FIT = r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"


def csv_text(rows: Iterable[Sequence[object]]) -> str:
    def cell(value: object) -> object:
        if isinstance(value, float):
            return format(value, ".12g")
        return to_cell(value) if isinstance(value, str) else value

    def line(row: Sequence[object]) -> str:
        text = io.StringIO()
        csv.writer(text).writerow(map(cell, row))  # its default ending makes it quote both CR and LF within a cell
        return text.getvalue().removesuffix("\r\n") + "\n"

    return "".join(map(line, rows))


def as_csv(table: Table) -> str:
    """Unrounded numbers. A column's spreads and remarks, where it has any, follow it as columns of their own."""
    columns: list[list[object]] = []
    for name, *entries in zip(table.header, *table.rows, strict=True):
        values = [each.text if each.value is None else each.value for each in entries]
        columns.append([name, *("" if value == "–" else value for value in values)])
        if any(each.spread is not None for each in entries):
            columns.append([f"{name} {table.spread}", *(each.spread for each in entries)])
        for side, word in enumerate(("low", "high") if any(each.interval for each in entries) else ()):
            columns.append([f"{name} {word}", *(each.interval and each.interval[side] for each in entries)])
        if any(each.remark for each in entries):
            columns.append([f"{name} note", *(each.remark for each in entries)])
    return csv_text(zip(*columns, strict=True))


def as_markdown(table: Table) -> str:
    blocks = [f"**{markdown(table.title)}.** {markdown(table.caption)}"]
    for part in table.parts([width + 3 for width in _wrapped_widths(table)], MARKDOWN_WIDTH):
        rows = [[f"**{markdown(e.text)}**" if e.bold else markdown(e.text) for e in row] for row in part.rows]
        blocks.append(tabulate(rows, list(map(markdown, part.header)), "pipe", disable_numparse=True))
    if table.notes:
        blocks.append("\n".join(f"- {markdown(note)}" for note in table.notes))
    return "\n\n".join(blocks) + "\n"


def as_latex(table: Table) -> str:
    """Floats that each fit a page. They need the packages booktabs and graphicx."""
    widths = [width + 2 for width in _wrapped_widths(table)]
    tallest = max(len(_lines(entry.text)) for row in table.rows for entry in row)
    parts = list(table.parts(widths, LATEX_WIDTH, max(LATEX_HEIGHT // tallest, 1)))
    floats = ["% Needs \\usepackage{booktabs,graphicx}\n"]
    for index, part in enumerate(parts, 1):
        title = table.title + f" (part {index} of {len(parts)})" * (len(parts) > 1)
        lines = [
            r"\begin{table}[htbp]",
            r"\centering",
            rf"\caption{{{_breakable(title)}. {_breakable(table.caption)}}}",
            rf"\label{{tab:{table.name}-{index}}}",
            r"\smallskip\footnotesize\setlength{\tabcolsep}{4pt}",
            _FIT,
            rf"\begin{{tabular}}{{l{'c' * (len(part.header) - 1)}}}",
            r"\toprule",
            " & ".join(_latex_header(part)) + r" \\",
            r"\midrule",
            *(" & ".join(map(_latex_entry, row)) + r" \\" for row in part.rows),
            r"\bottomrule",
            r"\end{tabular}}",
            *(
                rf"\par\smallskip\raggedright\scriptsize {_breakable(note)}"
                for note in table.notes
                if index == len(parts)
            ),
            r"\end{table}",
        ]
        floats.append("\n".join(lines) + "\n")
    return "\n".join(floats)


def latex_document(tables: Sequence[Table]) -> str:
    inputs = "".join(f"\\input{{{table.name}.tex}}\\clearpage\n" for table in tables)
    preamble = "\\documentclass{article}\n\\usepackage{booktabs,graphicx}\n"
    return f"{preamble}\\begin{{document}}\n{inputs}\\end{{document}}\n"


def _lines(text: str) -> list[str]:
    return [text] if len(text) <= LATEX_WRAP else textwrap.wrap(text, LATEX_WRAP) or [""]


def _wrapped_widths(table: Table) -> list[int]:
    """Of each column in characters, once its heading and any long name are broken into lines."""
    return [
        max(len(text) for text in (*(word[:14] for word in name.split()), *(_lines(e.text)[0] for e in entries), "–"))
        for name, *entries in zip(table.header, *table.rows, strict=True)
    ]


def _latex_header(table: Table) -> list[str]:
    return [
        _stack(textwrap.wrap(name, width, break_on_hyphens=False) or [""], "c" if index else "l")
        for index, (name, width) in enumerate(zip(table.header, _wrapped_widths(table), strict=True))
    ]


def _stack(lines: list[str], align: str) -> str:
    if len(lines) == 1:
        return latex(lines[0])
    return rf"\begin{{tabular}}[c]{{@{{}}{align}@{{}}}}" + r"\\".join(map(latex, lines)) + r"\end{tabular}"


def _latex_entry(entry: Entry) -> str:
    text = _stack(_lines(entry.text), "l")
    return rf"\textbf{{{text}}}" if entry.bold else text


def _breakable(text: str) -> str:
    """A name or a reason may hold a long path or hash, which TeX would run past the margin."""
    words = [
        r"\allowbreak{}".join(map(latex, textwrap.wrap(word, 8))) if len(word) > 24 else latex(word)
        for word in text.split()
    ]
    return " ".join(words)
