"""Models that are made from code, or from the configuration of a model on a hub."""
