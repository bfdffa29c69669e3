"""One slide under its several names: with a folder, with a slide's ending, or as its feature file."""

import re

SUFFIXES = (".h5", ".hdf5", ".pt", ".pth", ".npy", ".npz")
# Ids contain dots, so only an ending that is known comes off.
_ENDINGS = (
    r"\.(?:svs|ndpi|qptiff?|tiff?|tf[28]|btf|mrxs|scn|vms|vmu|vsi|bif|czi|dcm|i2?syntax|sdpc|kfb|svslide|zarr|afi"
    r"|nd2|lif|jp2|png|jpe?g|h5|hdf5|pth?|np[yz]|csv)"
)
_ENDING = re.compile(rf"(\.ome)?{_ENDINGS}$", re.IGNORECASE)

# A semicolon always parts the slides of a cell. Ids may hold the other marks, so those count only between files.
_BETWEEN_SLIDES = re.compile(rf"\s*;\s*|({_ENDINGS})[\s,|]+|[,|]\s*(?=/)", re.IGNORECASE)
# Public cohorts whose slides are named after the patient: TCGA, CPTAC and CAMELYON17.
_PATIENT = re.compile(
    r"(TCGA-[A-Z\d]{2}-[A-Z\d]{4}|C3[LN]-\d{5}|\d\d(BR|CO|OV)\d{3})(?![A-Z\d])|patient_\d+(?=_node_\d)", re.IGNORECASE
)
FILE_IN_FOLDER = ("features", "feats", "embeddings")  # as in <slide>/features.npy


def _without_ending(name: str) -> str:
    while (shorter := _ENDING.sub("", name)) != name:
        name = shorter
    return name


def bare_name(name: str) -> str:
    """The slide's own name, without folders and endings."""
    *folders, last = re.split(r"[/\\]", _without_ending(name))
    return _without_ending(folders[-1]) if folders and last.lower() in FILE_IN_FOLDER else last


def listed_slides(cell: str) -> list[str]:
    """The slides that a cell names: usually one."""
    parted = _BETWEEN_SLIDES.sub(lambda found: f"{found[1] or ''};", cell)
    return [name for name in parted.split(";") if name] or [cell]


def patient_in(name: str) -> str | None:
    """The patient, if the name is a barcode that begins with one."""
    found = _PATIENT.match(bare_name(name))
    return found[0] if found else None


def loose_name(name: str) -> str:
    """An id without what differs between exports: case, leading zeros, a final .0 and punctuation.

    Numbers stay apart, so that `P1-0` is not `P10`.
    """
    parts = re.findall(r"\d+|[^\W_]", name.casefold().removesuffix(".0"))
    return " ".join(part.lstrip("0") or "0" for part in parts)


def is_normal_tissue(slide: str) -> bool:
    """Whether the name is a TCGA barcode with a sample code from 10 to 19."""
    return bool(re.match(r"TCGA-\w\w-\w{4}-1\d(?!\d)", slide, re.IGNORECASE))
