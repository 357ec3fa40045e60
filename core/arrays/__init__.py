"""What is stored in a source: its identity, its arrays, and what their numbers mean."""
