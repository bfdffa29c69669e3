"""The baselines, one a file. A new file here that uses `register` needs no other edit."""

# Raise a model's number whenever its results would change, so that its stored folds are run again.
# A model that is not listed is known by a hash of its source.
_NEURAL = {
    "meanmil": 1,
    "maxmil": 1,
    "abmil": 1,
    "gamil": 1,
    "clamsb": 1,
    "clammb": 1,
    "dsmil": 1,
    "transmil": 1,
    "dtfdmil": 1,
    "acmil": 1,
    "frmil": 1,
    "dgrmil": 1,
    "camil": 1,
    "baggraph": 1,
    "dkmil": 1,
    "milgnn": 1,
    "rgmil": 1,
    "tadgraph": 1,
    "wikg": 1,
}
_CLASSICAL = {"mind": 1, "miles": 1, "statsforest": 1}

REVISIONS = _NEURAL | _CLASSICAL
GROUPS = {"paper": list(_NEURAL), "classical": list(_CLASSICAL)}
