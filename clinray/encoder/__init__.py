"""From text to one vector a chunk."""
