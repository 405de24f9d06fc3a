"""The kinds of model, behind one interface."""
