"""Sources in object stores. It runs inside users' programs, so it imports little, and fsspec only on need."""
