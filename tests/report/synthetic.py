"""Made-up records, with scores that follow from their labels and probabilities."""

from collections.abc import Iterable
from dataclasses import asdict, replace
from typing import Any

import numpy as np
from scipy.stats import rankdata

from mil_bench.catalogue.models import pins
from mil_bench.common.text import digest, plain_name
from mil_bench.report import published
from mil_bench.store.migration import migrate_record
from mil_bench.store.record import DatasetInfo, External, ModelInfo, Record, Tuning

PLAIN = "MeanMIL MaxMIL ABMIL GAMIL CLAM-SB CLAM-MB DSMIL TransMIL DTFD-MIL ACMIL FRMIL DGR-MIL CAMIL"
GRAPH = "BagGraph DKMIL MIL-GNN RGMIL TAD-Graph WiKG GDF-MIL"
CLASSICAL = "MInD MILES StatsForest"
NAMES = {plain_name(name): name for name in f"{PLAIN} {GRAPH} {CLASSICAL}".split()}
VARIANTS = {
    "gdfmil-m": "GDF-MIL BFEP-M",
    "gdfmil-nobfep": "GDF-MIL w/o BFEP",
    "gdfmil-nogfep": "GDF-MIL w/o GFEP",
    "gdfmil-noabmm": "GDF-MIL w/o ABMM-A",
    "gdfmil-noabmm-m": "GDF-MIL w/o ABMM-M",
}
STUDY = ["news.aa", "news.cwx", "news.mf", "news.rsb"]
DOMAINS = {"news": "news", "web": "web", "musk": "medicine", "fox": "image", "tiger": "image", "elephant": "image"}
BAGS = 100
SEVEN = ["news.aa", "news.cwx", "news.mf", "web4", "web5", "fox", "musk1"]
AWKWARD = [
    "a_b & 50% {x}",
    "<script>alert(1)</script>",
    "=1+1",
    "a|b",
    "[x] *y* $\\bad$ ^~#",
    "模型 é α",
    "AVeryLongModelName" * 4,
]
REASON = "ValueError: <b>bad</b> | 100% of\n" + "a_long/path" * 12


def generator(*parts: Any) -> np.random.Generator:
    return np.random.default_rng(int(digest(parts, 8), 16))


def model_info(name: str, options: dict[str, Any], revision: str) -> ModelInfo:
    display = {**NAMES, **VARIANTS}.get(name, name)
    family = name.startswith("gdfmil")
    defaults = {key: 10 for key in ("clusters", "neighbors") if family and key not in options}
    graph = family or display in GRAPH.split()
    info = ModelInfo(name, display, options, revision, graph, name == "baggraph", name in VARIANTS, defaults)
    stored = {"model": asdict(info), "settings": {"protocol": "fair", "lr": 1e-3}}
    return ModelInfo(**migrate_record(stored, 1)["model"])


def score(labels: np.ndarray, positive: np.ndarray) -> dict[str, float | None]:
    right = (positive > 0.5) == labels
    f1 = [2 * right[labels == c].sum() / (2 * right[labels == c].sum() + (~right).sum()) for c in (0, 1)]
    ones = labels.sum()
    auc = (rankdata(positive)[labels == 1].sum() - ones * (ones + 1) / 2) / (ones * (len(labels) - ones))
    return {"acc": float(right.mean()), "f1": float(np.mean(f1)), "auc": float(auc)}


def cell(
    model: str = "abmil",
    dataset: str = "news.aa",
    *,
    protocol: str = "fair",
    repeats: int = 1,
    options: dict[str, Any] | None = None,
    overrides: dict[str, Any] | None = None,
    revision: str = "",
    fingerprint: str = "",
    skill: float | None = None,
    hardware: str = "Test CPU",
) -> list[Record]:
    """Five folds a repeat of one model on one dataset."""
    revision = revision or str(pins().get(model, {}).get("revision", 1))
    options, overrides = options or {}, overrides or {}
    domain = next((domain for start, domain in DOMAINS.items() if dataset.startswith(start)), "own")
    data = DatasetInfo(dataset, fingerprint or digest(dataset), domain, ["0", "1"], BAGS)
    settings = {"protocol": protocol, "folds": 5, "seed": 3407, "select": "test" if protocol == "paper" else "last"}
    settings |= {"epochs": 30, "max_instances": None, "own_splits": False, **overrides}
    key = digest([model, options, revision, dataset, data.fingerprint, settings])
    recipe = {"batch_size": 8, "lr": 1e-3, "weight_decay": 1e-5, "optimizer": "adamw", "schedule": "cosine"}
    settings = {**recipe, **settings}
    skill = generator(model).uniform(0.2, 1.2) + generator(dataset).uniform(0, 0.4) if skill is None else skill
    speed = 10 ** (generator(model, "ms").uniform(1, 3) + generator(domain).uniform(0, 1))
    classical = NAMES.get(model) in CLASSICAL.split()
    epochs = 1 if classical else settings["epochs"]
    records = []
    for repeat, fold in np.ndindex(repeats, 5):
        pairs = generator(dataset, settings["seed"], repeat).permutation(BAGS // 2)[fold::5]
        test = np.sort(np.concatenate([2 * pairs, 2 * pairs + 1]))
        labels, random = test % 2, generator(key, repeat, fold)
        positive = 1 / (1 + np.exp(-(skill * (2 * labels - 1) + random.normal(size=len(test)))))
        scores = score(labels, positive)
        epoch = int(random.integers(epochs)) if protocol == "paper" else epochs - 1
        accuracy = np.clip(scores["acc"] - random.integers(1 if protocol == "paper" else -1, 5, epochs) / 20, 0, 1)
        accuracy[epoch] = scores["acc"]
        loss = 0.7 * np.exp(-np.arange(epochs) * skill / 6) * random.uniform(0.9, 1.1, epochs)
        history = {"loss": loss.tolist(), "ms": (speed * random.uniform(0.9, 1.3, epochs)).tolist()}
        history = {name: [None] for name in history} if classical else history
        record = Record(
            *(key, data, model_info(model, options, revision), settings, overrides, repeat, fold, repeats),
            *([f"bag{bag:03}" for bag in test], [], BAGS - len(test), "2026-01-01T00:00:00Z"),
            labels=labels.tolist(),
            probabilities=np.column_stack([1 - positive, positive]).tolist(),
            epoch=epoch + 1,
            scores={**scores, "instance_auc": random.uniform(0.6, 1) if domain == "news" and not classical else None},
            history={**history, **{name: accuracy.tolist() for name in scores}},
            seconds={"setup": speed / 100 if classical else 0.02},
            parameters=0 if classical else int(generator(model).integers(10**4, 10**6)),
            environment={"hardware": hardware, "device": "cpu", "workers": 2},
        )
        records.append(record)
    return records


def cells(models: Iterable[str], datasets: Iterable[str], **keywords: Any) -> list[Record]:
    return [record for dataset in datasets for model in models for record in cell(model, dataset, **keywords)]


def ablation(datasets: list[str], repeats: int = 3) -> list[Record]:
    return cells(["gdfmil", *VARIANTS], datasets, repeats=repeats)


def grid(datasets: list[str]) -> list[Record]:
    sizes = (10, 20, 50, 100, 200)
    settings = [{"clusters": c, "neighbors": n} for c in sizes for n in sizes if n <= c]
    options = [{name: value for name, value in setting.items() if value != 10} for setting in settings]
    return [record for each in options for record in cells(["gdfmil", "gdfmil-m"], datasets, options=each)]


def full_study() -> list[Record]:
    """23 models on the paper's 24 datasets, with the ablation and the grid."""
    return cells(NAMES, sorted(published.datasets())) + grid(STUDY) + ablation(STUDY)


def scored(model: str, dataset: str, *accuracies: float) -> list[Record]:
    """A cell with these accuracies, one for all folds or one for each, in steps of 0.05."""
    records = []
    for record, accuracy in zip(cell(model, dataset), accuracies * (5 // len(accuracies)), strict=True):
        predicted = np.where(np.arange(20) < round(20 * accuracy), record.labels, 1 - np.array(record.labels))
        records.append(replace(record, probabilities=np.eye(2)[predicted].tolist()))
    return records


def by_bag(record: Record, predictions: list[Any]) -> dict[str, Any]:
    return dict(zip(record.test, predictions, strict=True))


def with_shortcut(records: list[Record], *accuracies: float) -> list[Record]:
    rivals = scored("shortcut", records[0].dataset.name, *accuracies)
    return [replace(r, shortcut=by_bag(r, rival.probabilities)) for r, rival in zip(records, rivals, strict=True)]


def with_outcomes(records: list[Record], task: str, unit: float = 1) -> list[Record]:
    """The same folds for survival or regression. An outcome follows from the id of its bag."""
    changed = []
    for record in records:
        truth = np.array([generator(record.dataset.name, bag).normal() for bag in record.test])
        noise = generator(record.model.spec, record.dataset.name, record.repeat, record.fold).normal(size=len(truth))
        predicted = truth + generator(record.model.spec).uniform(0.2, 0.8) * noise
        labels = np.column_stack([np.exp(-truth), truth > -1]) if task == "survival" else unit * truth
        dataset = replace(record.dataset, classes=[], task=task)
        fields = {"labels": labels.tolist(), "probabilities": (unit * predicted[:, None]).tolist(), "constant": [0.0]}
        history = {name: record.history[name] for name in ("loss", "ms")}
        changed.append(replace(record, dataset=dataset, scores={}, history=history, **fields))
    return changed


def tuned(records: list[Record]) -> list[Record]:
    """With one trial, validated on the next fold's bags."""
    changed = []
    for record, other in zip(records, [*records[1:], records[0]], strict=True):
        merit = ["acc", "auc"] if record.dataset.classes else ["rmse"]
        validation = [other.probabilities], other.test, other.labels
        tuning = Tuning([{}], [0.0], [None], *validation, merit, 0, record.probabilities)
        changed.append(replace(record, settings={**record.settings, "protocol": "tuned", "trials": 1}, tuning=tuning))
    return changed


def with_external(records: list[Record], overlap: str = "") -> list[Record]:
    """The first fold's bags stand in for a second cohort."""
    first = records[0]
    return [
        replace(r, external=External("other", "f", first.test, None, first.labels, overlap, first.probabilities))
        for r in records
    ]


def with_design(records: list[Record], **facts: Any) -> list[Record]:
    return [replace(record, design={**record.design, **facts}) for record in records]


def failed(record: Record, reason: str = "the loss is NaN") -> Record:
    return replace(record, error=reason, labels=[], probabilities=[], epoch=0, scores={}, history={}, seconds={})


def erratic_seeds(datasets):
    """ABMIL's seeds disagree and DSMIL's do not. Every dataset has the same test bags and results."""
    records = seeds("abmil", 1, 0.9, 0.5) + seeds("dsmil", 0.5, 0.5, 0.5)
    return [replace(r, dataset=replace(r.dataset, name=name)) for name in datasets for r in records]


def seeds(model, *accuracies):
    """A seed for each of these accuracies, all on one test set."""
    firsts = [scored(model, "own", accuracy)[0] for accuracy in accuracies]
    settings = {**firsts[0].settings, "folds": 1, "own_splits": True}
    return [replace(r, repeat=n, repeats=len(firsts), settings=settings) for n, r in enumerate(firsts)]
