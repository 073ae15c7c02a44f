"""Center features on the unit sphere, so that their cosine similarities separate objects from background."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from wsod.stages.training_set import TrainingSet

MEAN_IMAGE_COUNT = 100


class FeatureCentering(nn.Module):
    """L2-normalizes features of `channels`, subtracts the training images' mean, and normalizes again."""

    mean: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(channels))

    def fit_mean(self, data: TrainingSet) -> None:
        """Estimate the mean from the input `features` of a sample of the images of `data`."""
        image_means = []
        for image_index in data.sample(MEAN_IMAGE_COUNT):
            features = torch.from_numpy(data.image(image_index).features()[0].values).float()
            image_means.append(F.normalize(features, dim=2).mean(dim=(0, 1)))
        self.mean.copy_(torch.stack(image_means).mean(dim=0))

    def forward(self, features: Tensor) -> Tensor:
        """Map (..., C) float32 `features` to centered unit vectors."""
        return F.normalize(F.normalize(features, dim=-1) - self.mean, dim=-1)
