"""The chaos test: `workloads` record a `history` under `faults`, and `checker` judges it."""
