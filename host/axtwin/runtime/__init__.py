"""Backend selection, executors, the checkpoint store and the resumable runner."""
