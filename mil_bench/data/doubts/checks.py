"""How a doubt is declared, and how doubts end: accepted by name, or listed all at once in one error."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from mil_bench.common.errors import InputError, unknown

# What a check looks at: any dataset, a user's file that is read for training, one that is also cut into folds,
# or the use of a saved model.
Scope = Literal["dataset", "training", "folds", "model"]


@dataclass(frozen=True)
class Finding:
    what: str  # with a count and a few examples; records keep it, so it holds no path
    remedy: str  # safe to follow without checking anything


@dataclass(frozen=True)
class Doubt:
    name: str
    subject: str  # the dataset or the model
    finding: Finding


Check = Callable[..., Finding | None]
CHECKS: dict[str, tuple[Scope, Check]] = {}


def doubt(name: str, scope: Scope) -> Callable[[Check], Check]:
    """Declare a check, under the name that --accept takes. It returns None where it finds nothing."""

    def declare(check: Check) -> Check:
        CHECKS[name] = (scope, check)
        return check

    return declare


def find(scopes: Collection[Scope], subject: str, *evidence: Any) -> list[Doubt]:
    findings = {name: check(*evidence) for name, (scope, check) in CHECKS.items() if scope in scopes}
    return [Doubt(name, subject, finding) for name, finding in findings.items() if finding]


def check_names(accepted: Iterable[str]) -> None:
    for name in accepted:
        if name not in CHECKS:
            raise unknown("doubt", name, CHECKS, "--accept takes the names that a stopped run prints.")


def stop_for(doubts: Sequence[Doubt]) -> None:
    """Raise one error that lists all these doubts, if there are any."""
    if not doubts:
        return
    count = "a doubt that" if len(doubts) == 1 else f"{len(doubts)} doubts, each of which"
    lines = [f"Stopped by {count} would probably make the numbers wrong."]
    for each in doubts:
        lines.append(f"\n  [{each.name}] {each.subject}: {each.finding.what}.\n  {each.finding.remedy}")
    names = " ".join(dict.fromkeys(each.name for each in doubts))
    lines.append(f"\nIf you have checked and all is as you mean it, add --accept {names}")
    raise InputError("\n".join(lines))
