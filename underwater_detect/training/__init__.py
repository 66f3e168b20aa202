"""The trainer, checkpoints, ablations and heat maps. Requires the `train` extra."""
