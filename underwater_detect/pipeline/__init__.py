"""The per-frame algorithm, its per-camera state and its result."""
