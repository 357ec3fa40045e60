"""Runs the MPI jobs that build replicas and calibrate the storage."""

from sds.server.organizer.organizer import BuildTask, Organizer

__all__ = ["BuildTask", "Organizer"]
