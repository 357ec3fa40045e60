"""Turns traces and hints into the patterns of each dataset."""

from sds.server.analyzer.analyzer import Analyzer

__all__ = ["Analyzer"]
