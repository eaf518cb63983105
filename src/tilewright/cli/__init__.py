"""The commands: arguments in, results and messages out."""
