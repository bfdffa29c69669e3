"""The former names of `mil_bench.prediction` and `mil_bench.checks.contract`. Pickled estimators refer to them."""

import sys

from mil_bench.checks import contract as checks
from mil_bench.prediction import estimator, fitted, outputs, saving

_MODULES = {"checks": checks, "estimator": estimator, "fitted": fitted, "outputs": outputs, "saving": saving}
sys.modules.update({f"{__name__}.{name}": module for name, module in _MODULES.items()})
