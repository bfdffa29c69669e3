"""Slides of The Cancer Genome Atlas: HIPT's region features, joined to the clinical table, and the tasks on them."""

import sys
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from mil_bench.catalogue.datasets import HOSPITAL, TCGA_FOLDER, Listing, tcga_hospitals, tcga_tasks
from mil_bench.common.errors import InputError
from mil_bench.common.text import digest
from mil_bench.data.cache import Entry, remembered
from mil_bench.data.dataset import Dataset
from mil_bench.data.downloads import Archive, Folder, fetch_archive, fetch_file, folder_with, saved_archive
from mil_bench.data.patients import bag_per_group
from mil_bench.settings.reading import ReadOptions

if TYPE_CHECKING:
    import pandas as pd

HIPT_FOLDER = "hipt"
FEATURES = "vit256mean_tcga_slide_embeddings"
MUTATIONS = "tcga_brca_subset.csv.zip"
# The commit matters: later ones hold only pointers to the features.
HIPT = Archive(
    address="https://github.com/mahmoodlab/HIPT/archive/c22f0ecf40fe6bba965e7c79d48808d1cf6a66c8.tar.gz",
    members=(
        rf"[^/]+/3-Self-Supervised-Eval/embeddings_slide_lib/({FEATURES}/TCGA-[A-Za-z0-9._-]+\.pt)"
        rf"|[^/]+/2-Weakly-Supervised-Subtyping/dataset_csv/({MUTATIONS})"
    ),
    contents="e88f5dd765209959843b23adc2a3c6e89eedacd83260c053a139635554b0f6d7",
)
CLINICAL = "TCGA-CDR-SupplementalTableS1.xlsx"
CLINICAL_ADDRESS = (
    f"https://raw.githubusercontent.com/jahanshah/cdrvis/5cf9294ec134f0d3fdd6e928e2de2f975203b688/data/{CLINICAL}"
)
CLINICAL_SHA256 = "f9324865e3b9e1f034a26eeebd87b7cc45e2f1a271ff5dceb5d9cde5e47f95ed"
CLINICAL_COLUMNS = ["bcr_patient_barcode", "type", "histological_type", "OS", "OS.time"]
NOTICE = """Getting the TCGA slides, once: about 375 MB, into {folder}
  Features: HIPT (Chen et al., CVPR 2022). Apache-2.0 with the Commons Clause, for non-commercial academic use.
  Slides and labels: The Cancer Genome Atlas, and its Clinical Data Resource (Liu et al., Cell 2018)."""


def is_present(data_dir: Folder) -> bool:
    folder = folder_with(TCGA_FOLDER, data_dir) / TCGA_FOLDER
    return (folder / HIPT_FOLDER).exists() and (folder / CLINICAL).exists()


def fetch(data_dir: Folder) -> Path:
    """The checked folder of the features and the tables. What is missing is downloaded, after a notice of the terms."""
    folder = folder_with(TCGA_FOLDER, data_dir) / TCGA_FOLDER
    if not is_present(data_dir):
        print(NOTICE.format(folder=folder.resolve()), file=sys.stderr, flush=True)
    try:
        fetch_file(CLINICAL_ADDRESS, folder / CLINICAL, CLINICAL_SHA256)
    except InputError as error:
        by_hand = saved_archive(folder / HIPT_FOLDER)
        if (folder / HIPT_FOLDER).exists() or by_hand.exists():
            raise
        raise InputError(f"{error}\nThe features are needed too: save {HIPT.address}\nas {by_hand.resolve()}") from None
    fetch_archive(HIPT, folder / HIPT_FOLDER)
    return folder


@cache
def _patients(workbook: Path, sha256: str) -> "pd.DataFrame":
    """The clinical table. Parsing it takes seconds, so its few columns are kept in the user's cache."""
    import pandas as pd

    def parse() -> dict[str, list[object]]:
        return dict(pd.read_excel(workbook, "TCGA-CDR", usecols=CLINICAL_COLUMNS).to_dict("list"))

    columns = remembered(Entry(CLINICAL, sha256), f"columns {CLINICAL_COLUMNS}", parse)
    return pd.DataFrame(columns).rename(columns={"bcr_patient_barcode": "patient"})


def slides(data_dir: Folder = None) -> "pd.DataFrame":
    """A row for each tumour slide whose patient is in the clinical table, in the order of their names.

    The columns are slide, patient, site and path (of an n×192 tensor); the clinical table's type, histological_type,
    OS and OS.time; and for breast slides HIPT's oncotree_code and TP53_mut, as text. Downloads what is missing.
    """
    import pandas as pd

    folder = fetch(data_dir).absolute()
    features = folder / HIPT_FOLDER / FEATURES
    names = sorted(path.stem for path in features.glob("TCGA-*.pt"))
    # A barcode is TCGA-<site>-<patient>-<sample>…, and samples from 10 on are not of a tumour.
    table = pd.DataFrame({"slide": [name for name in names if int(name[13:15]) < 10]})
    table["patient"] = table["slide"].str[:12]
    table["site"] = table["slide"].str[5:7]
    table["path"] = [features / f"{name}.pt" for name in table["slide"]]
    table = table.merge(_patients(folder / CLINICAL, CLINICAL_SHA256), on="patient", validate="many_to_one")
    breast = pd.read_csv(folder / HIPT_FOLDER / MUTATIONS, usecols=["slide_id", "oncotree_code", "TP53_mut"], dtype=str)
    breast["slide"] = breast.pop("slide_id").str.removesuffix(".svs")
    return table.merge(breast, on="slide", how="left", validate="one_to_one").sort_values("slide", ignore_index=True)


def _drawn(table: "pd.DataFrame", column: str, within: str, count: int) -> "pd.DataFrame":
    """So many rows for each value of `within`. A hash of `column` draws them, the same with any library's version."""
    shuffled = table.sort_values(column, key=lambda names: names.map(digest))
    return shuffled.groupby(within).head(count).sort_index()


def _group_column(reading: ReadOptions) -> str:
    return (reading.group_column or "patient").strip().lower()


def refuse_flags(name: str, reading: ReadOptions) -> None:
    """Refuse the flags that look as if they changed a task, and would not."""
    advice = "In a --config, give it to the datasets that it is meant for."
    if _group_column(reading) not in ("patient", "site"):
        raise InputError(f"{name} is grouped by patient or by site, not by {reading.group_column!r}. {advice}")
    for flag in ("features", "label_column", "time_column", "positive_class"):
        if getattr(reading, flag):
            raise InputError(
                f"{name} has its own features and labels, which --{flag.replace('_', '-')} cannot change. {advice}"
            )


def _slide_dataset(listing: Listing, table: "pd.DataFrame") -> Dataset:
    """The task's slides, each a bag, grouped by patient."""
    from mil_bench.data.readers.feature_files import FileBags

    task = tcga_tasks()[listing.name]
    for column, values in task.rows.items():
        table = table[table[column].isin(values)]
    if task.classes:
        table = table[table[task.label].isin(task.classes)]
        if task.one_slide:
            table = _drawn(table, "slide", "patient", 1)
        if task.patients:
            table = _drawn(table, "patient", task.label, task.patients)
        labels = np.array([list(task.classes).index(value) for value in table[task.label]])
    else:
        time = f"{task.label}.time"
        table = table[(table[time] > 0) & table[task.label].notna()]
        labels = table[[time, task.label]].to_numpy(float)
    return Dataset(
        listing.name,
        FileBags(list(table["path"]), ReadOptions()),
        labels,
        tuple(task.classes.values()),
        ids=tuple(table["slide"]),
        groups=tuple(table["patient"]),
        group_column="patient",
        domain=listing.domain,
        task="classification" if task.classes else "survival",
    )


def load_task(listing: Listing, data_dir: Folder, reading: ReadOptions) -> Dataset:
    """A row of tcga.csv. Under survival or --bag-per-group, a bag is a patient, even where sites are held out."""
    table = slides(data_dir)
    dataset = _slide_dataset(listing, table)
    if dataset.task == "survival" or reading.bag_per_group:
        dataset = bag_per_group(dataset)
    if _group_column(reading) == "site":
        hospitals = [tcga_hospitals().get(site, site) for site in table["site"]]
        site_of = dict(zip(table["patient"], hospitals, strict=True))
        sites = tuple(site_of[patient] for patient in dataset.groups or ())
        dataset = replace(dataset, groups=sites, group_column=HOSPITAL)
    notes = [f"groups: {dataset.group_column}"]
    if dataset.task == "survival":
        events = int(dataset.labels[:, 1].sum())
        notes.append(f"{events} events, and {len(dataset) - events} bags censored")
    return replace(dataset, notes=(*dataset.notes, *notes))
