"""miFV: a bag is its Fisher vector under a diagonal Gaussian mixture, for a linear SVM.

With posteriors q, priors π and u = (x − μ_k)/s_k, the blocks are the mean of q u / √π_k for each k, and then the mean
of q (u² − 1) / √(2π_k) for each k. 1e-4 is added to the variances, where VLFeat takes it as a floor. All else is as in
mivlad.py.
"""

import numpy as np
import torch
from torch import Tensor

from mil_bench.layers.neighbors import precise
from mil_bench.registry import register

from .mivlad import MIVLAD


@register("mifv")
class MIFV(MIVLAD):
    display_name = "miFV"
    checked_against = "Outputs of VLFeat"
    revision = 1
    groups = ("classical",)

    @staticmethod
    def cluster(instances: np.ndarray, count: int, seed: int) -> np.ndarray:
        """[K, 2p + 1] the means, the variances and the priors."""
        from sklearn.mixture import GaussianMixture

        mixture = GaussianMixture(count, covariance_type="diag", reg_covar=1e-4, max_iter=30, random_state=seed)
        mixture.fit(instances)
        return np.column_stack([mixture.means_, mixture.covariances_, mixture.weights_])

    def blocks(self, bag: Tensor) -> Tensor:
        means, variances, priors = precise(self.codebook).split([bag.shape[1], bag.shape[1], 1], 1)
        gaps = (bag[:, None] - means) / variances.sqrt()  # u [n, K, p]
        posteriors = (priors.log() - (gaps.square() + variances.log()).sum(2, keepdim=True) / 2).softmax(1)
        first, second = (posteriors * gaps).mean(0), (posteriors * (gaps.square() - 1)).mean(0)
        return torch.cat([first / priors.sqrt(), second / (2 * priors).sqrt()])
