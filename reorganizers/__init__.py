"""The MPI jobs. `python -m sds.reorganizers FOLDER` is one rank of the job described in FOLDER."""
