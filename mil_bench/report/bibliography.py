"""BibTeX from the citations that models and datasets declare. An entry has only the fields that its text gives."""

import re
import unicodedata
from dataclasses import dataclass

from mil_bench.catalogue.datasets import families
from mil_bench.report.cells import Column, Comparison
from mil_bench.report.prose import when
from mil_bench.report.render.escape import latex

_NAME = r"[^\W\d][\w'’.-]*(?: [^\W\d][\w'’.-]*){0,2}"
_CITATION = re.compile(
    rf"(?P<authors>{_NAME} et al\.|(?:{_NAME}, )*{_NAME},? and {_NAME}|[\w'’-]+), "
    r"(?:(?P<title>.+), (?P<venue>[^,]+?),? )?(?P<year>(?:19|20)\d\d)(?P<workshop> workshop)?(?:, .*|\.)?"
)
_CONFERENCES = {"AAAI", "CVPR", "ECCV", "ICCV", "ICLR", "ICML", "IJCAI", "KDD", "MICCAI", "NIPS", "NeurIPS"}
_JOURNALS = re.compile(
    r"IEEE T.*|Nature.*|Cell|Pattern Recognition|Machine Learning|Artificial Intelligence|Technometrics"
    r"|Medical Image Analysis"
)
_CLINICAL_DATA = (
    "Liu et al., An Integrated TCGA Pan-Cancer Clinical Data Resource to Drive High-Quality Survival Outcome "
    "Analytics, Cell 2018"
)


def has_clinical_labels(column: Column) -> bool:
    """Whether its labels are from TCGA's Clinical Data Resource. Those of TP53 are from HIPT's table."""
    return column.domain == "tcga" and column.name != "tcga.tp53"


def _entry(citation: str) -> tuple[str, str, dict[str, str]]:
    """The key, the type and the fields. Text in another form is kept whole, as a note."""

    def word(text: str) -> str:
        words = re.findall(r"[a-z0-9]+", unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode().lower())
        return words[0] if words else ""

    if not (parts := _CITATION.fullmatch(citation)):
        return word(citation) or "source", "misc", {"key": word(citation) or "source", "note": latex(citation)}
    names = [f"{{{latex(name)}}}" for name in re.split(r",? and |, ", parts["authors"].removesuffix(" et al."))]
    fields = {"author": " and ".join(names) + when(parts["authors"].endswith(" et al."), " and others")}
    kind = "misc"
    if venue := parts["venue"]:
        kind = "inproceedings" if venue in _CONFERENCES else "article" if _JOURNALS.fullmatch(venue) else "misc"
        place = {"inproceedings": "booktitle", "article": "journal", "misc": "howpublished"}[kind]
        fields |= {"title": f"{{{latex(parts['title'])}}}", place: latex(venue + (parts["workshop"] or ""))}
    return word(citation) + parts["year"] + word(parts["title"] or ""), kind, {**fields, "year": parts["year"]}


@dataclass(frozen=True)
class Bibliography:
    models: dict[str, str]  # a row's label -> its key
    datasets: dict[str, str]  # a family, or the source of its labels -> its key
    text: str

    @classmethod
    def of(cls, comparison: Comparison) -> "Bibliography":
        """A citation with no year names no publication, and gets no entry."""
        models = {row.label: row.model.citation for row in comparison.rows if re.search(r"\d{4}", row.model.citation)}
        data = {column.family: families()[column.family].citation for column in comparison.columns if column.listed}
        if any(map(has_clinical_labels, comparison.columns)):
            data["TCGA's Clinical Data Resource"] = _CLINICAL_DATA
        keys: dict[str, str] = {}
        entries = []
        for citation in dict.fromkeys([*models.values(), *data.values()]):
            key, kind, fields = _entry(" ".join(citation.split()))
            while key in keys.values():
                key += "x"
            keys[citation] = key
            # BibTeX counts a brace even after a backslash.
            lines = (f"  {name} = {{{value}}},\n" for name, value in fields.items())
            body = "".join(lines).replace(r"\{", r"$\lbrace$").replace(r"\}", r"$\rbrace$")
            entries.append(f"@{kind}{{{key},\n{body}}}\n")
        models, data = ({name: keys[citation] for name, citation in each.items()} for each in (models, data))
        return cls(models, data, "\n".join(entries))
