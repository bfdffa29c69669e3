"""k-means on the training instances, for the models that sort a bag's instances by prototype."""

from torch import Tensor

from mil_bench.model import TrainingFold

from .classical import fit_quietly

MOST_VALUES = 2**24  # 16,384 instances of 1,024 features
ITERATIONS = 50


def training_centres(fold: TrainingFold, count: int) -> Tensor:
    """[count, d] from a random sample of the training instances. With fewer instances than that, one centre each."""
    from sklearn.cluster import KMeans

    train = fold.train
    instances = train.sample_instances(max(count, MOST_VALUES // train.width), fold.random)[0].cpu().numpy()
    seed = int(fold.random.integers(2**31))
    clustering = KMeans(min(count, len(instances)), n_init=1, max_iter=ITERATIONS, random_state=seed)
    return train.layout.tensor(fit_quietly(clustering, instances, None).cluster_centers_)
