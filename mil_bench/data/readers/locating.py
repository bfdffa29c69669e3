"""The one rule by which a table's names find feature files."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from mil_bench.data.readers.checks import listing
from mil_bench.data.readers.feature_folders import files_by_id
from mil_bench.data.readers.names import SUFFIXES, bare_name, is_normal_tissue, listed_slides, loose_name, patient_in
from mil_bench.settings.reading import ReadOptions

FILE_ENDINGS = (*SUFFIXES, ".csv")
# Where an id may end inside a file's name: before punctuation, or before the letter of a TCGA sample's vial.
_BOUNDARY = re.compile(r"(?=[\W_])|(?<=^TCGA-..-....-\d\d)(?=[A-Z])")

Slides = dict[str, list[Path]]  # the files of each slide: one, unless the folder is ambiguous


def beginnings(slide: str) -> Iterator[str]:
    """The slide's name, and then ever shorter ids that begin it."""
    yield slide
    for boundary in reversed(list(_BOUNDARY.finditer(slide))):
        if boundary.start():
            yield slide[: boundary.start()]


def _is_inside(path: Path, folder: Path) -> bool:
    return Path(os.path.abspath(path)).is_relative_to(os.path.abspath(folder))


class Finder:
    """A name finds the file at that path; else the file of that name, endings aside; else the files that it begins."""

    def __init__(
        self, folder: Path, cells: Iterable[str], table_folder: Path | None = None, *, of_patients: bool = False
    ) -> None:
        """`cells` are all that the table lists, since a file belongs to the longest name that begins it.

        Paths count from `folder`, and else from `table_folder`. Without that, only files inside `folder` are found.
        Names `of_patients` find the files that they begin even if one file has the very name.
        """
        self.folder = folder
        self._table_folder = table_folder
        self._of_patients = of_patients
        self._files = files_by_id(folder)
        self._slides: defaultdict[str, list[Path]] = defaultdict(list)
        for stem, paths in self._files.items():
            self._slides[bare_name(stem)] += paths
        listed = {bare_name(name) for cell in cells for name in self.names_in(cell)}
        self._begun: defaultdict[str, Slides] = defaultdict(dict)
        self._unclaimed: dict[str, str] = {}
        self.contested: defaultdict[str, list[str]] = defaultdict(list)  # what a name begins, but may be another's
        loosely_listed = set(map(loose_name, listed))
        for slide in sorted(self._slides):
            owner = next((name for name in beginnings(slide) if name in listed), "")
            longer = [loose_name(name) for name in beginnings(slide) if len(name) > len(owner)]
            if owner and loosely_listed.isdisjoint(set(longer) - {loose_name(owner)}):
                self._begun[owner][slide] = self._slides[slide]
            else:
                self._unclaimed |= dict.fromkeys(longer, slide)
                self.contested[owner].append(slide)

    def names_in(self, cell: str) -> list[str]:
        is_one_name = cell in self._files or os.path.isfile(self.folder / cell)
        return [cell] if is_one_name else listed_slides(cell)

    def _at_path(self, name: str) -> Path | None:
        if not name.lower().endswith(FILE_ENDINGS):
            return None
        given = Path(name.replace("\\", "/"))
        places = [self.folder / given, (self._table_folder or self.folder) / given, self.folder / given.name]
        if not self._table_folder:
            places = [path for path in places if _is_inside(path, self.folder)]
        return next((path for path in places if os.path.isfile(path)), None)

    def find(self, name: str) -> Slides:
        slide = bare_name(name)
        path = self._at_path(name)
        paths = [path] if path else self._files.get(name) or self._files.get(slide) or self._slides.get(slide)
        if not paths:
            return self.begun_by(name)
        return (self.begun_by(name) if self._of_patients else {}) | {slide: paths}

    def begun_by(self, name: str) -> Slides:
        return self._begun.get(bare_name(name), {})

    def has_own_version(self, name: str) -> bool:
        """Whether a path leads out of the folder, although that has another file for the slide."""
        path = self._at_path(name)
        if path is None or _is_inside(path, self.folder):
            return False
        own = [file.resolve() for files in self.begun_by(name).values() for file in files]
        return bool(own) and path.resolve() not in own

    def in_another_form(self, name: str) -> str | None:
        """A slide that no row names, and that differs from this name only as `007` does from `7`."""
        return self._unclaimed.get(loose_name(bare_name(name)))

    def describe(self) -> str:
        return listing((paths[0].name for paths in self._files.values()), 3) or "no .pt, .npy or .h5 file"


@dataclass
class Located:
    """What one cell of a table finds."""

    slides: Slides = field(default_factory=dict)  # those that every encoder has
    elsewhere: list[dict[Path, str]] = field(default_factory=list)  # for each other encoder, the slide of each file
    missing: dict[str, Finder] = field(default_factory=dict)  # each of the others, with a folder that lacks it
    by_beginning: bool = False  # whether a name found files that it only begins
    normal: list[str] = field(default_factory=list)  # slides of normal tissue, which a patient's barcode passed over
    passed_over: list[str] = field(default_factory=list)  # slides that a name begins, beside the file of that very name
    contested: list[str] = field(default_factory=list)  # slides that a name begins, as does another row's in other form


def finders_for(table_path: Path, cells: Collection[str], options: ReadOptions, of_patients: bool) -> list[Finder]:
    """One for each encoder, the dataset's own first."""
    folder = Path(options.features).expanduser() if options.features else table_path.parent
    if not options.named_encoder and not options.other_features:
        finder = Finder(folder, cells, table_path.parent, of_patients=of_patients)
        names = (name for cell in cells for name in finder.names_in(cell))
        if not options.features or not any(map(finder.has_own_version, names)):
            return [finder]
    # A path that leads out of the folder would give the files of another encoder than the one that was asked for.
    folders = [folder, *(Path(other).expanduser() for other in options.other_features)]
    return [Finder(each, cells, of_patients=of_patients) for each in folders]


def _normal_beside_tumour(name: str, slides: Collection[str]) -> list[str]:
    """A patient's label is about the tumour, so their barcode takes normal tissue only if there is nothing else."""
    normal = sorted(filter(is_normal_tissue, slides))
    return normal if patient_in(name) == bare_name(name) and len(normal) < len(slides) else []


def locate(cell: str, finders: list[Finder]) -> Located:
    located = Located(elsewhere=[{} for _ in finders[1:]])
    for name in finders[0].names_in(cell):
        found = [finder.find(name) for finder in finders]
        every = set[str]().union(*found)
        normal = _normal_beside_tumour(name, every)
        located.normal += normal
        located.passed_over += [slide for slide in finders[0].begun_by(name) if slide not in every]
        located.contested += finders[0].contested.get(bare_name(name), [])
        for slide in sorted(every.difference(normal)) or [bare_name(name)]:
            if lacking := [finder for finder, slides in zip(finders, found, strict=True) if slide not in slides]:
                located.missing[slide] = lacking[0]
            elif found[0][slide] not in located.slides.values():
                key = name if slide in located.slides else slide
                located.slides[key] = found[0][slide]
                located.by_beginning |= slide != bare_name(name)
                for files, slides in zip(located.elsewhere, found[1:], strict=True):
                    files[slides[slide][0]] = key
    return located
