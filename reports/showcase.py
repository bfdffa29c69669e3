"""Build the reports on the stored study and, beside each index.md, a README.md that needs no file which git ignores.

`make report` runs this. Git keeps those extracts and the files that the manual links to; .gitignore lists them.
"""

import re
from pathlib import Path

from mil_bench.cli import main

ROOT = Path(__file__).resolve().parents[1]
MANUAL = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
SUBTYPES = "tcga.lung tcga.kidney tcga.brca"
SLIDE_TASKS = f"{SUBTYPES} tcga.tp53"
# Each report's folder and flags. They are apart, as a mean over such different data would answer no question.
REPORTS = {
    "reference": "--datasets paper",
    "slides": f"--datasets {SLIDE_TASKS} tcga.os --models slides --versus abmil --metrics auc acc f1 cindex",
    "subtypes": f"--datasets {SUBTYPES} --versus abmil --metrics auc acc f1",
    "types": "--datasets tcga.type --versus abmil --metrics acc auc f1",  # its AUCs are too close to 1 to lead
    "probes": "--datasets probes --protocol tuned --versus abmil --metrics auc",
}
NOTICE = (
    "This is an extract. `make report` writes the whole report to this folder, with every metric, figure and fold.\n"
    "Then open `index.html`."
)


def build(folder: Path) -> None:
    for name, flags in REPORTS.items():
        if status := main(["report", "--results", "reference", "--reports", str(folder / name), *flags.split()]):
            raise SystemExit(status)


def links(text: str) -> list[str]:
    """Where the links and images of some Markdown lead, except those to the web."""
    return re.findall(r"(?<!\\)\]\((?!http)([^)]*)\)", text)


def linked_from_the_manual() -> set[Path]:
    return {(page.parent / link.partition("#")[0]).resolve() for page in MANUAL for link in links(page.read_text())}


def extract(index: str, folder: Path) -> str:
    """The text of an index.md without its lists of files, and with only those figures that the manual shows too."""
    kept_files = linked_from_the_manual()
    title, *paragraphs = re.split(r"\n\n+", index.strip())
    shown = [title, NOTICE]
    for paragraph in paragraphs:
        targets = links(paragraph)
        if not targets:
            shown.append(paragraph)
        elif paragraph.startswith("!["):
            if folder / targets[0] in kept_files:
                shown.append(paragraph)
        elif shown[-1].startswith("!["):  # its caption, which ends with a link to the PDF
            shown.append(paragraph.rpartition(" [PDF]")[0])
    text = "\n\n".join(shown) + "\n"
    return re.sub(r"^## .*\n\n(?=## )", "", text, flags=re.MULTILINE)  # a section that held only figures


if __name__ == "__main__":
    build(ROOT / "reports")
    for name in REPORTS:
        for index in (ROOT / "reports" / name).glob("*/index.md"):
            index.with_name("README.md").write_text(extract(index.read_text(), index.parent))
