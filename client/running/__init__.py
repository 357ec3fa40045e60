"""Puts a program under SDS, and says how it went."""
