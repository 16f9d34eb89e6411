"""Networks, optimizers, WGAN-GP terms, the GAN base model, the loop and checkpoints."""
