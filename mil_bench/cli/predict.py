"""Apply a saved model to new bags, labelled or not."""

import argparse
from pathlib import Path

from mil_bench.cli import arguments
from mil_bench.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--model", required=True, type=Path, metavar="DIR", help="the folder that `train` wrote")
    add("--datasets", "--dataset", required=True, metavar="NAME", help="one name, file or folder of feature files")
    add("--output", type=Path, default="predictions.csv", metavar="FILE", help="default: predictions.csv")
    add("--instance-scores", type=Path, metavar="DIR", help="also write each instance's score, and heat maps")
    arguments.add_plugin(parser)
    arguments.add_max_instances(parser)
    arguments.add_device(parser)
    arguments.add_reading(parser)


def execute(args: argparse.Namespace) -> int:
    from mil_bench.data.loading import load_dataset
    from mil_bench.files import check_writable
    from mil_bench.prediction.outputs import check_output, describe_scores, write_instance_scores, write_predictions
    from mil_bench.prediction.saving import load_model
    from mil_bench.training.devices import find_devices

    if args.max_instances is not None and args.max_instances < 1:
        raise InputError("--max-instances must be at least 1.")
    device = find_devices(args.device)[0]
    arguments.load_plugins(args)
    fitted = load_model(args.model)
    check_output(args.output)
    if args.instance_scores:
        check_writable(args.instance_scores)
    dataset = load_dataset(args.datasets, args.data_dir, labelled=False, **arguments.reading(args))
    print(dataset.describe(), flush=True)
    with arguments.model_faults():
        probabilities, scores = fitted.predict(dataset, device, args.max_instances, bool(args.instance_scores))
    write_predictions(args.output, dataset, fitted.classes, probabilities)
    print(
        f"Wrote {len(dataset)} predictions to {args.output}.{describe_scores(dataset, fitted.classes, probabilities)}"
    )
    if scores is not None:
        maps = write_instance_scores(args.instance_scores, dataset, scores)
        print(f"Wrote instance scores and {maps} heat maps to {args.instance_scores}.")
    return 0
