"""One slide under its several names: with a folder, with a slide's ending, or as its feature file."""

import re

SUFFIXES = (".h5", ".hdf5", ".pt", ".pth", ".npy")
# Ids contain dots, so only an ending that is known comes off.
_ENDING = re.compile(
    r"(\.ome)?\.(svs|ndpi|qptiff?|tiff?|tf[28]|btf|mrxs|scn|vms|vmu|vsi|bif|czi|dcm|i2?syntax|sdpc|kfb|svslide|zarr|afi"
    r"|nd2|lif|jp2|png|jpe?g|h5|hdf5|pth?|npy|csv)$",
    re.IGNORECASE,
)


def bare_name(name: str) -> str:
    while (shorter := _ENDING.sub("", name)) != name:
        name = shorter
    return re.split(r"[/\\]", name)[-1]
