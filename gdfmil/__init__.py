"""GDF-MIL and the variants of its ablation."""

# Raise a number whenever that model's results would change, so that its stored folds are run again.
REVISIONS = {
    "gdfmil": 1,
    "gdfmil-m": 1,
    "gdfmil-nobfep": 1,
    "gdfmil-nogfep": 1,
    "gdfmil-noabmm": 1,
    "gdfmil-noabmm-m": 1,
}

_SIZES = (10, 20, 50, 100, 200)
GROUPS = {
    "paper": ["gdfmil"],
    "gdfmil-ablation": list(REVISIONS),
    "gdfmil-grid": [
        f"{name}:clusters={clusters},neighbors={neighbors}"
        for name in ("gdfmil", "gdfmil-m")
        for clusters in _SIZES
        for neighbors in _SIZES
        if neighbors <= clusters
    ],
}
