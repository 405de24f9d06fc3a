"""One module a command, joining the stages."""
