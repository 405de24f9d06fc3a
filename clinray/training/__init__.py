"""The one training loop, and its launch on Ray Train."""
