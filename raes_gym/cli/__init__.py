"""The `raes-gym` command: verbs and terminal output."""
