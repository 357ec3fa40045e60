"""Writes the files and streams that a user asks for."""
