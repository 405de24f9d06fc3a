"""Clinical concepts: lists of them, judges, retrieval and distillation."""
