"""The command line, with one module per command. Commands import their dependencies on use, to start fast."""
