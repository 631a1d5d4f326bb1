"""Leave-one-out for a head that is stopped early, where the algorithm is the optimiser's run itself."""

import torch
from torch import Tensor
from torch.nn import functional

from lesutil.cache import NO_CACHE, Cache
from lesutil.estimators.removal.problem import losses_and_residuals
from lesutil.models.heads import TrainedHead
from lesutil.models.training import epoch_batches
from lesutil.progress import track


def rerun_changes(trained: TrainedHead, rows: Tensor, removed: Tensor, cache: Cache = NO_CACHE) -> Tensor:
    """Test loss with each row, minus test loss after training again with this share of its weight `removed`.

    The start and the batches stay the same. The reruns and the full run go side by side as one stack of heads, in
    float64, which is exact because the optimiser treats each weight on its own.
    """
    recipe, labels = trained.recipe, trained.train[1]

    def compute() -> Tensor:
        features, tests = (functional.pad(x.double(), (0, 1), value=1.0) for x, _ in (trained.train, trained.test))
        start = torch.cat([trained.start.weight, trained.start.bias[:, None]], 1).detach().to(features)
        heads = start.repeat(1 + len(rows), 1, 1)
        shares = features.new_ones(len(heads), 1, len(labels))
        shares[torch.arange(1, len(heads)), 0, rows] -= removed.to(features)
        optimizer = recipe.make_optimizer([heads])
        for epoch in track(range(recipe.epochs), "reruns"):
            for batch in epoch_batches(recipe, optimizer, labels, trained.seed, epoch):
                residuals = losses_and_residuals(recipe.loss, heads @ features[batch].T, labels[batch])[1]
                heads.grad = (residuals * (shares[..., batch] / len(batch))) @ features[batch]
                optimizer.step()
        losses = losses_and_residuals(recipe.loss, heads @ tests.T, trained.test[1])[0]
        return (losses[0] - losses[1:]).cpu()

    return cache.get("reruns", (trained, rows, removed), compute)
