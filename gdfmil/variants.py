"""The five other variants of the paper's ablation, as presets. Plain `gdfmil` is the one that it labels BFEP-A."""

from mil_bench.registry import register

from .model import GDFMIL

_MULTIHEAD = "multi-head attention in the bag feature extraction path (BFEP)"
_NO_MAPPING = "no adaptive bag mapping module (ABMM), so the graph is over instances"
_VARIANTS = {
    "gdfmil-m": ("BFEP-M", {"bag_path": "multihead"}, _MULTIHEAD),
    # printed as "w/o BPFF" in the paper
    "gdfmil-nobfep": ("w/o BFEP", {"bag_path": "off"}, "no bag feature extraction path (BFEP), so the graph alone"),
    "gdfmil-nogfep": ("w/o GFEP", {"graph_path": "off"}, "no graph feature extraction path (GFEP), so attention alone"),
    "gdfmil-noabmm": ("w/o ABMM-A", {"graph_path": "instances"}, f"{_NO_MAPPING}, with gated attention"),
    "gdfmil-noabmm-m": (
        "w/o ABMM-M",
        {"graph_path": "instances", "bag_path": "multihead"},
        f"{_NO_MAPPING}, with multi-head attention",
    ),
}

for _name, (_label, _options, _meaning) in _VARIANTS.items():
    register(
        _name,
        options=_options,
        display_name=f"GDF-MIL {_label}",
        meaning=_meaning,
        variant_of="gdfmil",
        groups=["gdfmil-grid"] if _name == "gdfmil-m" else [],  # the paper's grid spans both bag paths
        graph=_options.get("graph_path") != "off",
    )(GDFMIL)
