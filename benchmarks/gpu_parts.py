"""One part of `make gpu`, in this process: its device, and its steps. A step that fails does not stop the next."""

import argparse
import traceback
import warnings
from collections.abc import Callable
from functools import cache, partial

import gpu_checks
import gpu_times
import simulated_device
import torch
from measuring import become_worker

from mil_bench import InputError, list_models, load_dataset
from mil_bench.training.devices import CPU, find_devices, hardware

Steps = dict[str, Callable[[], None]]
ON_SLIDES = ["abmil", "gdfmil", "transmil", "clamsb", "dsmil"]
IN_SMALL_FORM = ["abmil", "gdfmil"]

simulated = cache(simulated_device.create)


def check_steps(part: str, names: list[str], device: torch.device) -> Steps:
    if part == "agreement":
        return {name: partial(gpu_checks.agreement, name, device) for name in names}
    if part == "folds":
        return {name: partial(gpu_checks.fold, name, device) for name in names}
    if part == "residence":
        samples = {"whole bags": None, "samples": 8}
        return {title: partial(gpu_checks.residence, sample, device) for title, sample in samples.items()}
    return {"abmil and dsmil": partial(gpu_checks.copies, device)}


def timed_steps(part: str, args: argparse.Namespace, device: torch.device) -> Steps:
    def models(usual: list[str]) -> list[str]:
        return args.models or (IN_SMALL_FORM if device == CPU else usual)

    if part == "slides":
        bags = gpu_times.generated_slides(device)
        return {name: partial(gpu_times.slide_epochs, name, *bags) for name in models(ON_SLIDES)}
    if part == "sizes":
        return {"the models": partial(gpu_times.bag_sizes, models(ON_SLIDES), device, args.out)}
    source = gpu_times.news_or_its_like(args.scratch)
    if part == "workers":
        return {
            f"{workers} on {place}": partial(gpu_times.cell, source, place, workers, small=device == CPU)
            for place, workers in gpu_times.worker_counts(device)
        }
    names = models(list_models("paper"))
    if part == "plain":
        dataset = load_dataset(source)
        return {name: partial(gpu_times.against_plain_loop, name, dataset, device) for name in names}
    # RGMIL's search may take as long as all the others together, so it comes after them.
    groups = [[name for name in names if name != "rgmil"], [name for name in names if name == "rgmil"]]
    return {
        " ".join(group): partial(gpu_times.clean_times, group, source, device, args.out) for group in groups if group
    }


def steps_of(part: str, args: argparse.Namespace) -> Steps:
    # A trial of the GPU here would leave a context on it while other processes are timed.
    real = CPU if part == "copies" else find_devices(args.device, lambda _: "", most=1)[0]
    if part == "copies" or (part in ("agreement", "folds", "residence") and real == CPU and args.device == "auto"):
        print("On the simulated device, which says nothing of a real one's kernels.", flush=True)
        return check_steps(part, args.models or list_models(), simulated())
    if real == CPU:
        print(f"NO GPU: this runs on {hardware(CPU)}, and any times are of a small form.", flush=True)
    else:
        print(f"On {hardware(real)} beside {hardware(CPU)}, with torch {torch.__version__}.", flush=True)
    if part == "commands":
        return {"abmil": partial(gpu_checks.commands, real)}
    if part in ("agreement", "folds", "residence"):
        return check_steps(part, args.models or list_models(), real)
    return timed_steps(part, args, real)


def passes(title: str, check: Callable[[], None]) -> bool:
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "RGMIL has too few")
            check()
    except Exception:
        print(f"FAILED {title}\n{traceback.format_exc(-4)}", flush=True)
        return False
    return True


def run_part(part: str, args: argparse.Namespace) -> bool:
    become_worker()
    try:
        steps = steps_of(part, args)
    except InputError as error:
        print(f"FAILED {part}: {error}", flush=True)
        return False
    passed = sum(passes(f"{part}: {name}", step) for name, step in steps.items())
    print(f"{part}: {passed} of {len(steps)} passed", flush=True)
    return passed == len(steps)
