"""The daemon. `python -m sds.server` runs it in the foreground."""
