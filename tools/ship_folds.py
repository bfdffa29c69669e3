"""Put the whole cells of a results folder into the study that ships in the package.

    python tools/ship_folds.py [FOLDER] [--models NAME ...]

A cell replaces an older version of itself. One with a failed or missing fold stays behind. So do the fits of a search,
models and datasets of your own, and runs with flags such as --epochs. Run `make report` afterwards.
"""

import argparse
from pathlib import Path

from mil_bench.report.grouping import grouped
from mil_bench.store.folder import REFERENCE, FolderIndex, load_results, pack, save
from mil_bench.store.record import Record


def is_whole(cell: list[Record]) -> bool:
    finished = [record for record in cell if not record.error]
    return len(finished) == cell[0].settings["folds"] * max(record.repeats for record in cell)


def is_standard(record: Record) -> bool:
    return record.model.built_in and record.dataset.domain != "own" and not record.overrides


def age(record: Record) -> tuple[int, str]:
    """Greater for the later of two versions of a cell."""
    return int(record.model.revision), max(record.asked, record.finished)


def ship(records: list[Record], study: Path) -> int:
    """Return the number of folds that the study gained."""
    shipped = FolderIndex(study)
    new = []
    for versions in grouped(filter(is_standard, records), lambda record: (record.protocol, record.owner)).values():
        latest = max(versions, key=age)
        cell = [record for record in versions if record.key == latest.key]
        if is_whole(cell) and all(age(rival) <= age(latest) for rival in shipped.rivals(latest)):
            new += [record for record in cell if not shipped.find(record)]
    replaced = {old.place: old for record in new for old in shipped.rivals(record)}
    for record in new:
        save(study, record)
    pack(study)
    FolderIndex(study).remove(replaced.values())
    return len(new)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", nargs="?", default="results/study")
    parser.add_argument("--models", nargs="+", help="only these (default: all in the folder)")
    args = parser.parse_args()
    records = [
        record for record in load_results(args.folder) if record.model.name in (args.models or [record.model.name])
    ]
    print(f"The study gained {ship(records, REFERENCE)} folds.")


if __name__ == "__main__":
    main()
