"""The config that reproduces a report."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mil_bench.report.cells import Comparison
from mil_bench.report.collect import moved_seed, repeats_flag
from mil_bench.settings.config import config_text


def _from_records(everything: Comparison) -> tuple[dict[str, Any], list[str]]:
    """What stored results can tell, and remarks on what they cannot."""
    rows, cells = everything.rows, everything.cells.values()
    remarks = []
    flags = [{name: value for name, value in row.overrides.items() if name != "train_size"} for row in rows]
    shared: dict[str, Any] = {name: v for name, v in flags[0].items() if all(own.get(name) == v for own in flags)}
    if any(own != shared for own in flags):
        remarks.append("Some rows were run with further flags, which their labels give. Run those apart.")
    if any("train_size" in row.overrides for row in rows):
        sizes = [row.overrides.get("train_size", 1.0) for row in rows]
        shared["train_size"] = list({repr(size): size for size in sizes}.values())  # 1 bag is not a share of 1.0
    if any(not row.model.built_in for row in rows):
        remarks.append("Add the --plugin files of your own models.")
    datasets: dict[str, Any] = {}
    for (_, column), cell in everything.cells.items():
        facts = cell.records[0].design
        source = dict(facts.get("source", {}))
        if accept := {*source.get("accept", []), *datasets.get(column.name, {}).get("accept", [])}:
            source["accept"] = sorted(accept)  # some of its models may have been run before there was a doubt
        datasets[column.name] = source
        if "shared_groups" in facts:
            shared["allow_shared_groups"] = True
    own_data = any(column.domain == "own" for column in everything.columns)
    own_splits = any(column.own_splits for column in everything.columns)
    if own_data or own_splits:
        remarks.append("Check the paths: results keep only the name of a file that lies outside the working folder.")
    if own_data and not own_splits:
        shared.setdefault("folds", next(iter(cells)).folds)  # or a table's own split is taken
    runs = [run for cell in cells for run in cell.by_seed()]
    seeds = sorted({run.asked[0].seed for run in runs})
    if len(seeds) > 1:
        remarks.append(f"The results have the seeds {', '.join(map(str, seeds))}. Run this with each as --seed.")
    else:
        shared |= moved_seed(runs[0])
    if (repeats := min(map(repeats_flag, runs))) > 1:
        shared["repeats"] = repeats
    models = list(dict.fromkeys(row.model.spec for row in rows))
    return {"protocol": everything.protocol.name, **shared, "models": models, "datasets": datasets}, remarks


def reproducing_config(everything: Comparison, folder: Path, given: Mapping[str, Any] | None) -> str:
    """The text of config.toml: the `given` arguments of a run, or without them what the records tell."""
    config, remarks = (dict(given), []) if given else _from_records(everything)
    if all(table in ({}, {"path": name}) for name, table in config["datasets"].items()):
        config["datasets"] = list(config["datasets"])
    return config_text(config, folder, ["python bench.py --config THIS_FILE", *remarks])
