"""The review page and the prediction server. They need the `web` extra."""
