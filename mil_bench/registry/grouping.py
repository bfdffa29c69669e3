"""Names for several models: the groups that they declare, `all`, and each one's ablation and grid."""

from mil_bench.common.text import plain_name
from mil_bench.registry.entry import Entry


def groups_among(entry: Entry, entries: list[Entry]) -> list[str]:
    """The groups that a model is in. Its ablation depends on which other `entries` there are."""
    traits = entry.traits
    key = plain_name(entry.name)
    names = [name.lower() for name in traits.groups]
    if not traits.variant_of:
        names.append("all")
    if any(plain_name(other.traits.variant_of) == key for other in entries):
        names.append(f"{entry.name}-ablation")
    if traits.variant_of:
        names += [f"{base.name}-ablation" for base in entries if plain_name(base.name) == plain_name(traits.variant_of)]
    elif traits.search_space:
        names.append(f"{entry.name}-grid")
    return list(dict.fromkeys(names))


def members_by_group(entries: list[Entry]) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {"all": []}
    for entry in entries:
        for name in groups_among(entry, entries):
            found.setdefault(name, []).append(entry.name)
    return found
