"""A trained model at work: prediction, new classes, probabilities and adaptation."""
