"""Run `check --assumptions` for every model, a core each, and keep the findings in results/assumptions.csv.

    python benchmarks/assumptions.py [--models NAME ...] [--output FILE.csv]

A model is tested again only if its revision, options or recipe have changed, so a stopped run goes on where it was.
"""

import argparse
from dataclasses import asdict
from pathlib import Path

import pandas as pd
from joblib import Parallel, delayed

from mil_bench.checks.assumptions import check_assumptions
from mil_bench.common.files import write_whole
from mil_bench.common.text import digest
from mil_bench.settings.protocols import FAIR
from mil_bench.training.specs import Spec, parse_spec, parse_specs


def key(spec: Spec) -> str:
    return digest([spec.info.spec, spec.info.revision, spec.info.setting, spec.recipe.stored()], 12)


def findings(name: str) -> list[dict[str, object]]:
    spec = parse_spec(name, FAIR, {})
    return [
        {"model": name, "key": key(spec), **asdict(each), "verdict": each.verdict} for each in check_assumptions(spec)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--models", nargs="+", default=["all"])
    parser.add_argument("--output", type=Path, default="results/assumptions.csv")
    args = parser.parse_args()
    specs = parse_specs(args.models, FAIR, {})
    table = (
        pd.read_csv(args.output, dtype={"key": str}) if args.output.exists() else pd.DataFrame(columns=["model", "key"])
    )
    pending = [spec.info.spec for spec in specs if key(spec) not in set(table.key)]
    print(f"{len(specs)} models: {len(specs) - len(pending)} already stored, {len(pending)} to train.", flush=True)
    for rows in Parallel(-1, return_as="generator_unordered", batch_size=1)(map(delayed(findings), pending)):
        table = pd.concat([table[table.model != rows[0]["model"]], pd.DataFrame(rows)]).sort_values(
            "model", kind="stable"
        )
        write_whole(args.output, table.to_csv(index=False, float_format="%.4f").encode())
        print(rows[0]["model"], *(row["verdict"] for row in rows), flush=True)
    print(pd.crosstab(table.test, table.verdict))


if __name__ == "__main__":
    main()
