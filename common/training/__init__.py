"""WGAN-GP terms, the optimizer, the training loop, checkpoints and run folders."""
