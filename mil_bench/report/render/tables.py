"""One table as Markdown, LaTeX and CSV."""

import csv
import io
import re
import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import accumulate, groupby, pairwise
from math import ceil

from tabulate import tabulate

from mil_bench.common.text import to_cell
from mil_bench.report.document import Entry, Table
from mil_bench.report.prose import said, when
from mil_bench.report.render.escape import latex, markdown

# In characters. Past this, a report's table is cut although it is of one family; LaTeX then shrinks it by about half.
WIDEST = 250
ONE_COLUMN = 56  # characters of \footnotesize that fit a column of a two-column paper
LATEX_HEIGHT = 60  # lines of a report's table
LATEX_WRAP = 36  # a longer name is broken into lines

# These shrink a box that is too wide or too tall, and leave any other alone.
_FIT = (
    r"\resizebox*{!}{\ifdim\totalheight>.72\textheight.72\textheight\else\totalheight\fi}{%",
    r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
)
_SCORE = re.compile(r"([-+]?[\d.,]+)(?: ± ([\d.]+))?( .*)?")
_SEEDS = re.compile(r" \(\$\\pm\$[\d.]+\)")  # the spread over seeds, once it is LaTeX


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
    for name, *entries in zip(table.flat_header, *table.rows, strict=True):
        values = [each.text if each.value is None else each.value for each in entries]
        columns.append([name, *("" if value == "–" else value for value in values)])
        if any(each.spread is not None for each in entries):
            columns.append([f"{name} {table.spread}", *(each.spread for each in entries)])
        for side, word in enumerate(("low", "high") if any(each.interval for each in entries) else ()):
            columns.append([f"{name} {word}", *(each.interval and each.interval[side] for each in entries)])
        if any(each.seed_spread is not None for each in entries):
            columns.append([f"{name} sd over seeds", *(each.seed_spread for each in entries)])
        if any(each.remark for each in entries):
            columns.append([f"{name} note", *(each.remark for each in entries)])
    if table.doubts:
        columns.append(["accepted", *[" ".join(table.doubts)] * len(table.rows)])
    if table.validation_scored:
        columns.append(["scored side", *[" ".join(table.validation_scored)] * len(table.rows)])
    return csv_text(zip(*columns, strict=True))


def pieces(table: Table) -> list[Table]:
    """A report's table as Markdown and LaTeX show it."""
    found = []
    for family in table.by_family():
        found += numbered(list(family.parts([width + 2 for width in _wrapped_widths(family)], WIDEST)))
    return found


def numbered(parts: list[Table]) -> list[Table]:
    if len(parts) == 1:
        return parts
    return [replace(part, title=f"{part.title} (part {index} of {len(parts)})") for index, part in enumerate(parts, 1)]


def markdown_entry(entry: Entry, table: Table) -> str:
    text = markdown(entry.text) + (f" [@{table.cites[entry.text]}]" if entry.text in table.cites else "")
    return f"**{text}**" if entry.bold else f"<u>{text}</u>" if entry.underlined else text


def markdown_caption(table: Table) -> str:
    cited = ", ".join(f"{markdown(name)} [@{key}]" for name, key in table.sources.items())
    return markdown(table.caption) + when(cited, f" Data: {cited}.")


def as_markdown(parts: Sequence[Table]) -> str:
    blocks = []
    for part in parts:
        rows = [[markdown_entry(entry, part) for entry in row] for row in part.rows]
        header = [markdown_entry(Entry(name), part) for name in part.flat_header]
        blocks.append(f"**{markdown(part.title)}.**" + when(part is parts[0], f" {markdown_caption(part)}"))
        blocks.append(tabulate(rows, header, "pipe", disable_numparse=True))
        notes = [note for note in part.all_notes if part is parts[-1] or note not in parts[-1].notes]
        blocks.append("\n".join(f"- {markdown(note)}" for note in notes))
    return "\n\n".join(said(*blocks)) + "\n"


def latex_frame(table: Table, label: str) -> tuple[list[str], list[str]]:
    """The lines of a float before and after its tabular. It needs the packages booktabs and graphicx."""
    kind = "table*" if sum(width + 2 for width in _wrapped_widths(table)) > ONE_COLUMN else "table"
    cited = ", ".join(rf"{latex(name)}~\cite{{{key}}}" for name, key in table.sources.items())
    caption = f"{_breakable(table.title)}. {_breakable(table.caption)}" + when(cited, f" Data: {cited}.")
    before = [rf"\begin{{{kind}}}[tp]", r"\centering", rf"\caption{{{caption}}}", rf"\label{{tab:{label}}}"]
    before += [r"\smallskip\footnotesize\setlength{\tabcolsep}{3pt}", *_FIT]
    notes = rf"\par\smallskip\raggedright\scriptsize {' '.join(map(_breakable, table.all_notes))}\par"
    return before, said("}}", when(table.all_notes, notes), rf"\end{{{kind}}}")


def _tabular(table: Table) -> list[str]:
    lines = [rf"\begin{{tabular}}{{l{'c' * (len(table.header) - 1)}}}", r"\toprule"]
    if table.upper:
        spans = [(name, len(list(run))) for name, run in groupby(table.upper)]
        lines.append(" & ".join(rf"\multicolumn{{{size}}}{{c}}{{{latex(name)}}}" for name, size in spans) + r" \\")
        for (name, size), end in zip(spans, accumulate(size for _, size in spans), strict=True):
            if name:
                lines.append(rf"\cmidrule(lr){{{end - size + 1}-{end}}}")
    lines.append(" & ".join(latex_header(table)) + r" \\")
    for place, row in enumerate(table.rows):
        if place == 0 or place in table.rules:
            lines.append(r"\midrule")
        lines.append(" & ".join(latex_entry(entry, table) for entry in row) + r" \\")
    return [*lines, r"\bottomrule", r"\end{tabular}%"]


def by_height(table: Table) -> list[Table]:
    count = ceil(sum(len(_lines(row[0].text)) for row in table.rows) / LATEX_HEIGHT) or 1
    borders = pairwise(len(table.rows) * part // count for part in range(count + 1))
    return [replace(table, rows=table.rows[a:b], rules=[rule - a for rule in table.rules]) for a, b in borders]


def as_latex(parts: Sequence[Table]) -> str:
    """A float for each part, shrunk to fit the text if it must be."""
    floats = ["% Needs \\usepackage{booktabs,graphicx}\n"]
    for index, part in enumerate(parts, 1):
        before, after = latex_frame(part, f"{part.name}-{index}")
        floats.append("\n".join([*before, *_tabular(part), *after]) + "\n")
    return "\n".join(floats)


def latex_document(tables: Sequence[Table]) -> str:
    inputs = "".join(f"\\input{{{table.name}.tex}}\\clearpage\n" for table in tables)
    preamble = "\\documentclass{article}\n\\usepackage{booktabs,graphicx}\n\\usepackage[margin=2cm]{geometry}\n"
    return f"{preamble}\\begin{{document}}\n{inputs}\\end{{document}}\n"


def _lines(text: str) -> list[str]:
    return [text] if len(text) <= LATEX_WRAP else textwrap.wrap(text, LATEX_WRAP) or [""]


def _wrapped_widths(table: Table) -> list[int]:
    """The width of each column in characters, once its heading and any long name are broken into lines."""
    return [
        max(len(text) for text in (*(word[:14] for word in name.split()), *(_lines(e.text)[0] for e in entries), "–"))
        for name, *entries in zip(table.header, *table.rows, strict=True)
    ]


def latex_header(table: Table) -> list[str]:
    return [
        _stack(textwrap.wrap(name, width, break_on_hyphens=False) or [""], "c" if index else "l") + _cite(name, table)
        for index, (name, width) in enumerate(zip(table.header, _wrapped_widths(table), strict=True))
    ]


def _cite(name: str, table: Table) -> str:
    return rf"~\cite{{{table.cites[name]}}}" if name in table.cites else ""


def _stack(lines: list[str], align: str) -> str:
    if len(lines) == 1:
        return latex(lines[0])
    return rf"\begin{{tabular}}[c]{{@{{}}{align}@{{}}}}" + r"\\".join(map(latex, lines)) + r"\end{tabular}"


def latex_entry(entry: Entry, table: Table) -> str:
    """The spread is set small, and only the score is stressed."""
    score = _SCORE.fullmatch(entry.text) if entry.value is not None else None
    text = score[1].replace("-", "$-$") if score else _stack(_lines(entry.text), "l") + _cite(entry.text, table)
    text = rf"\textbf{{{text}}}" if entry.bold else rf"\underline{{{text}}}" if entry.underlined else text
    if not score:
        return text
    return text + when(score[2], rf"{{\tiny$\pm${score[2]}}}") + _SEEDS.sub(r"{\\tiny\g<0>}", latex(score[3] or ""))


def _breakable(text: str) -> str:
    """A name or a reason may hold a long path or hash, which TeX would run past the margin."""
    words = [
        r"\allowbreak{}".join(map(latex, textwrap.wrap(word, 8))) if len(word) > 24 else latex(word)
        for word in text.split()
    ]
    return " ".join(words)
