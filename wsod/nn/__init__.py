"""Components that the networks share: the training loop, backbones, views, pooling and mixed precision."""
