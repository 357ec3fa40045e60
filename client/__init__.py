"""What users run: the preloaded libraries in lib/, the command line, and the Python API."""
