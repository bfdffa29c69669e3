"""Fit one model on a whole dataset, by the fair protocol's recipe, and save it."""

import argparse
import shlex
from pathlib import Path

from mil_bench.cli import arguments
from mil_bench.common.errors import InputError
from mil_bench.settings.protocols import FAIR
from mil_bench.settings.reading import Reading, ReadOptions
from mil_bench.settings.recipe import Training
from mil_bench.settings.run import SETTINGS, Places


def add_arguments(parser: arguments.Parser) -> None:
    parser.add_argument("--datasets", "--dataset", required=True, metavar="NAME", help="one name or file")
    parser.add_argument("--models", "--model", required=True, metavar="NAME", help="one model, with any options")
    parser.add_argument("--output", required=True, type=Path, metavar="DIR", help="a folder that holds no model yet")
    parser.add_settings("seed", "max_instances", "device", Places, Training, Reading)


def execute(args: argparse.Namespace) -> int:
    from rich.console import Console
    from rich.progress import Progress

    from mil_bench.data.doubts import settle
    from mil_bench.data.loading import open_dataset
    from mil_bench.prediction.fitted import fit_model
    from mil_bench.prediction.saving import check_destination, save_model
    from mil_bench.training.devices import find_device
    from mil_bench.training.specs import parse_specs

    settings = arguments.settings_of(args)
    arguments.load_plugins(settings)
    device = find_device(settings.device)
    spec, *others = parse_specs([args.models], FAIR, settings.given_of(Training))
    if others:
        raise InputError(f"`train` fits one model, and {args.models} is a group. Name one, such as {spec.info.spec}.")
    options = ReadOptions(**settings.given_of(Reading))
    (dataset,) = settle([open_dataset(args.datasets, settings.data_dir, options)], with_folds=False)
    print(dataset.describe(), flush=True)
    check_destination(args.output)
    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bar, arguments.model_faults():
        task = bar.add_task("Training", total=spec.under(dataset.task).recipe.epochs)
        fitted = fit_model(spec, dataset, device, settings.seed, settings.max_instances, lambda: bar.advance(task))
    save_model(fitted, args.output)
    print(f"Saved {spec.info.display_name} in {args.output}. To apply it:")
    words = ["predict", "--model", str(args.output), *(word for file in settings.plugin for word in ("--plugin", file))]
    for name, value in settings.given_of(Reading).items():
        if name not in ("drop_unlabelled", "drop_missing", "where", "instance_labels", "accept"):
            words += [SETTINGS[name].flag] if value is True else [SETTINGS[name].flag, str(value)]
    print(f"  {arguments.program()} {shlex.join(words)} --datasets FILE --output predictions.csv")
    return 0
