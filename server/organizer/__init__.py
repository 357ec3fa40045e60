"""Runs the MPI jobs that build replicas and calibrate the storage."""

from sds.server.organizer.organizer import SETTLE_SECONDS, BuildTask, Organizer, seconds_until_settled

__all__ = ["SETTLE_SECONDS", "BuildTask", "Organizer", "seconds_until_settled"]
