"""Apply a saved model to new bags, labelled or not."""

import argparse
from pathlib import Path

from mil_bench.cli import arguments
from mil_bench.settings.reading import Reading, ReadOptions
from mil_bench.settings.run import Places


def add_arguments(parser: arguments.Parser) -> None:
    add = parser.add_argument
    add(
        "--model",
        required=True,
        type=Path,
        metavar="DIR",
        help="a folder from `train`, or one from --keep-models to average",
    )
    add("--datasets", "--dataset", required=True, metavar="NAME", help="one name, file or folder of feature files")
    add("--output", type=Path, default="predictions.csv", metavar="FILE", help="default: predictions.csv")
    add("--instance-scores", type=Path, metavar="DIR", help="also write each instance's score, and heat maps")
    parser.add_settings("max_instances", "device", Places, Reading)


def execute(args: argparse.Namespace) -> int:
    import numpy as np

    from mil_bench.common.files import check_writable
    from mil_bench.data.doubts import settle
    from mil_bench.data.loading import open_dataset
    from mil_bench.prediction.outputs import (
        check_output,
        describe_instance_scores,
        describe_missing_maps,
        describe_overlap,
        describe_scores,
        write_instance_scores,
        write_numbers,
        write_predictions,
    )
    from mil_bench.prediction.saving import load_models
    from mil_bench.training.devices import find_device

    settings = arguments.settings_of(args)
    arguments.load_plugins(settings)
    device = find_device(settings.device)
    fitted, *others = load_models(args.model)
    check_output(args.output)
    if args.instance_scores:
        check_writable(args.instance_scores)
    reading = settings.given_of(Reading)
    if fitted.task.name == "regression":
        reading.setdefault("task", fitted.task.name)
    options = ReadOptions(**reading, like=fitted.description.features)
    dataset = open_dataset(args.datasets, settings.data_dir, options, labelled=False)
    (dataset,) = settle([dataset], fitted.doubts(dataset), options.accept)
    print(dataset.describe(), flush=True)
    with arguments.model_faults():
        results = [
            each.predict(dataset, device, settings.max_instances, bool(args.instance_scores))
            for each in (fitted, *others)
        ]
    predictions = np.mean([own for own, _ in results], 0)
    by_model = [own for _, own in results if own is not None]
    scores = [np.mean(bag, 0) for bag in zip(*by_model, strict=True)] if by_model else None
    if fitted.classes:
        write_predictions(args.output, dataset, fitted.classes, predictions)
    else:
        write_numbers(args.output, dataset, fitted.task, predictions)
    averaged = f", each the mean of {len(results)} models," if others else ""
    scored = describe_scores(dataset, fitted.classes, predictions) if dataset.task == fitted.task.name else ""
    seen = describe_overlap(dataset, fitted.description)
    print(f"Wrote {len(dataset)} predictions{averaged} to {args.output}.{scored}{seen}")
    if options.instance_labels and dataset.instance_labels is None:
        print(f"No instance AUC: {options.instance_labels} has no usable patch labels for these bags.")
    if scores is not None:
        maps, undrawn = write_instance_scores(args.instance_scores, dataset, scores)
        remarks = describe_instance_scores(dataset, scores) + describe_missing_maps(dataset, undrawn)
        print(f"Wrote instance scores and {maps} heat maps to {args.instance_scores}.{remarks}")
    return 0
