"""List the models, the datasets or the metrics."""

import argparse

from mil_bench.cli import arguments
from mil_bench.settings.run import RunSettings


def add_arguments(parser: arguments.Parser) -> None:
    parser.add_argument("what", choices=["models", "datasets", "metrics"])
    parser.add_settings("plugin", "data_dir")


def _models(settings: RunSettings) -> tuple[list[list[object]], dict[str, list[str]]]:
    from mil_bench import registry

    rows: list[list[object]] = [["name", "method", "traits", "options"]]
    for entry in map(registry.find, registry.list_models()):
        traits = [trait for trait in ("graph", "order_dependent", "transductive") if getattr(entry.traits, trait)]
        if entry.traits.variant_of:
            traits.append("variant")
        options = " ".join(f"{name}={value}" for name, value in entry.defaults.items())
        rows.append([entry.name, entry.traits.display_name, " ".join(traits) or "-", options or "-"])
    return rows, {name: registry.list_models(name) for name in registry.groups()}


def _datasets(settings: RunSettings) -> tuple[list[list[object]], dict[str, list[str]]]:
    from mil_bench.catalogue.datasets import catalogue, groups
    from mil_bench.data.catalogue import JOINED, is_present
    from mil_bench.data.digits import BUILT_IN

    rows: list[list[object]] = [["name", "domain", "bags", "positive or dead", "instances", "features", "set", "file"]]
    for own in (load() for load in BUILT_IN.values()):
        sizes = [len(own), own.labels.sum() if own.classes else "-", own.bags.sizes.sum(), own.bags.width]
        rows.append([own.name, own.domain, *sizes, "-", "built in"])
    dev = groups()["dev"] + groups()["tcga.dev"]
    for item in catalogue().values():
        sizes = [item.bags, item.positive or "-", item.instances, item.features]
        state = "present" if is_present(item, settings.data_dir) else "to download"
        rows.append(
            [item.name, item.domain, *sizes, "paper" if item.in_paper else "dev" if item.name in dev else "-", state]
        )
    first = catalogue()[groups()["corel.all"][0]]
    rows.append([JOINED, first.domain, first.bags, "-", first.instances, first.features, "-", "from corel.all"])
    return rows, groups()


def _metrics(settings: RunSettings) -> tuple[list[list[object]], dict[str, list[str]]]:
    from mil_bench.metrics import METRICS

    rows: list[list[object]] = [["name", "metric", "task", "better"]]
    return rows + [
        [m.name, m.heading, m.task, "lower" if m.lower_is_better else "higher"] for m in METRICS.values()
    ], {}


def execute(args: argparse.Namespace) -> int:
    from tabulate import tabulate

    settings = arguments.settings_of(args)
    arguments.load_plugins(settings)
    rows, groups = {"models": _models, "datasets": _datasets, "metrics": _metrics}[args.what](settings)
    print(tabulate(rows[1:], [str(title) for title in rows[0]], maxcolwidths=44))
    if groups:
        print("\nGroups:", ", ".join(f"{name} ({len(members)})" for name, members in groups.items()))
    return 0
