"""The implementation of each command. wsod/cli.py imports each only when it is called."""
