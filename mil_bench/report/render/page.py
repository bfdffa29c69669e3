"""A whole report as files: each table and figure, the HTML page and the Markdown index."""

import base64
from collections.abc import Sequence

from jinja2 import Environment, PackageLoader, StrictUndefined

from mil_bench.report.document import Section
from mil_bench.report.render.escape import markdown, one_line
from mil_bench.report.render.tables import as_csv, as_latex, as_markdown, latex_document


def render(protocol: str, sections: Sequence[Section]) -> dict[str, str | bytes]:
    files: dict[str, str | bytes] = {}
    tables = [table for section in sections for table in section.tables]
    for table in tables:
        for suffix, renderer in (("md", as_markdown), ("tex", as_latex), ("csv", as_csv)):
            files[f"tables/{table.name}.{suffix}"] = renderer(table)
    files["tables/all.tex"] = latex_document(tables)
    for picture in (picture for section in sections for picture in section.pictures):
        files[f"figures/{picture.name}.png"] = picture.png
        files[f"figures/{picture.name}.pdf"] = picture.pdf
    templates = Environment(
        loader=PackageLoader("mil_bench.report.render"),
        autoescape=lambda name: name == "index.html.jinja",
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters.update(md=markdown, one_line=one_line, base64=lambda data: base64.b64encode(data).decode())
    for name in ("index.md", "index.html"):
        files[name] = templates.get_template(f"{name}.jinja").render(protocol=protocol, sections=sections, files=files)
    return files
