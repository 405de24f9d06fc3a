"""The commands, and the stages that they share."""
