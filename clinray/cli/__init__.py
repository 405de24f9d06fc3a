"""The command line: parses arguments, calls one pipeline, prints."""
