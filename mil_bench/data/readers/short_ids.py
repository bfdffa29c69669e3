"""Where it is in doubt which files a row means, because its id only begins their names."""

from collections import Counter
from collections.abc import Mapping

from mil_bench.data.readers.locating import Located
from mil_bench.data.readers.names import bare_name, is_normal_tissue, patient_in

Rows = Mapping[str, Located]  # by the cell that names a row's files


def _unlike_the_rest(rows: Rows) -> dict[str, list[str]]:
    """Where most ids find one file, named in one way: the others that take files by their beginning."""
    rests = {cell: tuple(slide.removeprefix(bare_name(cell)) for slide in own.slides) for cell, own in rows.items()}
    usual, count = Counter(rests.values()).most_common(1)[0]
    if len(usual) > 1 or 2 * count <= len(rows):
        return {}
    return {
        cell: list(own.slides)
        for cell, own in rows.items()
        if own.by_beginning and rests[cell] != usual and not patient_in(next(iter(own.slides)))
    }


def unsure_files(rows: Rows, of_patients: bool) -> dict[str, list[str]]:
    """For each id, the slides that it may wrongly take or wrongly leave."""
    ids_are_short = of_patients or 2 * sum(own.by_beginning for own in rows.values()) >= len(rows)
    unsure = {} if of_patients else _unlike_the_rest(rows)
    for cell, own in rows.items():
        if ids_are_short and (left := own.passed_over + own.contested):
            unsure[cell] = left
    return unsure


def only_normal(rows: Rows) -> tuple[str, ...]:
    """The patients' barcodes that find nothing but normal tissue."""
    patients = [cell for cell in rows if patient_in(cell) == cell]
    return tuple(cell for cell in patients if all(map(is_normal_tissue, rows[cell].slides)))
