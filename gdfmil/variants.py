"""The five other variants of the paper's ablation, as presets. Plain `gdfmil` is the one that it labels BFEP-A."""

from mil_bench.registry import register

from .model import GDFMIL

_VARIANTS = {
    "gdfmil-m": ("BFEP-M", {"bag_path": "multihead"}),
    "gdfmil-nobfep": ("w/o BFEP", {"bag_path": "off"}),  # printed as "w/o BPFF" in the paper
    "gdfmil-nogfep": ("w/o GFEP", {"graph_path": "off"}),
    "gdfmil-noabmm": ("w/o ABMM-A", {"graph_path": "instances"}),
    "gdfmil-noabmm-m": ("w/o ABMM-M", {"graph_path": "instances", "bag_path": "multihead"}),
}

for _name, (_label, _options) in _VARIANTS.items():
    register(
        _name,
        options=_options,
        display_name=f"GDF-MIL {_label}",
        variant_of="gdfmil",
        groups=["gdfmil-grid"] if _name == "gdfmil-m" else [],  # the paper's grid spans both bag paths
        graph=_options.get("graph_path") != "off",
    )(GDFMIL)
