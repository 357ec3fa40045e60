"""Succeeds if its ranks see each other. A job's script tries launchers with it."""

import sys

from mpi4py import MPI

sys.exit(MPI.COMM_WORLD.allreduce(1) != int(sys.argv[1]))
