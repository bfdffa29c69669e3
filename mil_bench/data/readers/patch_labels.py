"""The labels of a slide's patches. They judge a model's instance scores, and nothing is trained on them."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from mil_bench.common.errors import InputError
from mil_bench.data.dataset import Dataset
from mil_bench.data.readers.arrays import opened, patch_labels_name, read_labels
from mil_bench.data.readers.checks import listing, refuse_files
from mil_bench.data.readers.feature_folders import feature_files
from mil_bench.data.readers.names import bare_name
from mil_bench.settings.reading import ReadOptions

UNKNOWN = -1
_CODING = "1 for a patch that should be found, 0 for one that should not, and -1 where that is unknown"


def read_label_file(path: Path) -> np.ndarray:
    with opened(path, "labels") as arrays:
        name = patch_labels_name(arrays) or ("labels" if "labels" in arrays else None)
        if name is None and len(arrays) != 1:
            raise InputError(f"{path} holds {listing(arrays) or 'nothing'}. Save the labels under the name 'labels'.")
        return read_labels(path, arrays[name or next(iter(arrays))])


def _label_files(folder: Path, slides: Sequence[Path]) -> list[list[Path]]:
    """For each slide's feature file, the files of the same name in a folder."""
    if not folder.exists():
        raise InputError(f"There is no folder {folder}, which --instance-labels names.")
    files = feature_files(folder)
    by_slide = {bare_name(name): paths for name, paths in files.items()}
    found = [files.get(slide.stem) or by_slide.get(bare_name(str(slide)), []) for slide in slides]
    if not any(found):
        held = listing((paths[0].name for paths in files.values()), 3) or "no .npy, .npz, .pt or .h5 file"
        raise InputError(
            f"{folder} has patch labels for none of the {len(slides):,} slides. It holds {held}. "
            f"Name each file as its slide, as in {bare_name(str(slides[0]))}.npy."
        )
    return found


def _checked(path: Path, labels: np.ndarray, size: int) -> np.ndarray:
    if labels.dtype.kind not in "biuf":
        raise InputError(f"{path} has patch labels that are not numbers. Save {_CODING}.")
    if labels.ndim > 1:
        raise InputError(f"{path} has patch labels of the shape {labels.shape}, not one for each of {size:,} patches.")
    if len(labels) != size:
        raise InputError(f"{path} has {len(labels):,} patch labels, and its slide has {size:,} patches.")
    return np.where(np.isnan(labels), UNKNOWN, labels.astype(np.float32))


def read_patch_labels(
    slides: Sequence[Path], sizes: Sequence[int], inside: Sequence[np.ndarray | None], options: ReadOptions
) -> list[np.ndarray] | None:
    """Each slide's labels: those of --instance-labels, or else those `inside` its feature file, or else unknown."""
    if options.instance_labels:
        files = _label_files(Path(options.instance_labels).expanduser(), slides)
    elif any(labels is not None for labels in inside):
        files = [[] for _ in slides]
    else:
        return None
    found, faults = [], {}
    for slide, size, own, paths in zip(slides, sizes, inside, files, strict=True):
        try:
            if len(paths) > 1:
                raise InputError(f"{paths[0]} and {paths[1].name} are patch labels of one slide. Keep one.")
            if paths:
                found.append(_checked(paths[0], read_label_file(paths[0]), size))
            elif own is not None and not options.instance_labels:
                found.append(_checked(slide, own, size))
            else:
                found.append(np.full(size, UNKNOWN, np.float32))
        except InputError as error:
            faults[paths[0] if paths else slide] = str(error)
    refuse_files(faults, f"The patch labels of {len(faults):,} of {len(slides):,} slides cannot be used")
    return found


def with_patch_labels(dataset: Dataset, options: ReadOptions) -> Dataset:
    """Settle what the values mean, once slides are joined into bags, and say which bags can be scored."""

    def noted(labels: list[np.ndarray] | None, note: str) -> Dataset:
        return replace(dataset, instance_labels=labels, notes=(*dataset.notes, note))

    if dataset.instance_labels is None:
        return dataset
    values = np.unique(np.concatenate([np.unique(bag) for bag in dataset.instance_labels]))
    if not np.isin(values, (UNKNOWN, 0, 1)).all():
        # No rule tells the positive ones: in PANDA's masks, 2 is benign at one centre and cancer at the other.
        problem = f"have the values {listing((f'{value:g}' for value in values), 8)}, and which are positive is unknown"
        if options.instance_labels and options.like is None:
            raise InputError(f"The patch labels in {options.instance_labels} {problem}. Save {_CODING}.")
        return noted(None, f"the patch labels are not used: they {problem}")

    labels = dataset.instance_labels
    unknown = sum(UNKNOWN in bag for bag in labels)
    mixed = sum(0 in bag and 1 in bag for bag in labels)
    if not mixed:
        return noted(None, f"the patch labels are not used: no bag has both 0 and 1. They take {_CODING}")
    note = f"patch labels, never trained on: the instance AUC is of the {mixed:,} bags with both kinds of patch"
    if unknown:
        note += f"; {unknown:,} bags lack some or all of theirs"
    return noted([bag.astype(np.int8) for bag in labels], note)
