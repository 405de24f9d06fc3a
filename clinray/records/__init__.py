"""Reading users' files, and writing output folders."""
