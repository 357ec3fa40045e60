class SdsError(Exception):
    """Something the user can mend. The message is one line that names the cause and the remedy."""


class UnreadableError(SdsError):
    """A source cannot be read just now, which says nothing of what it holds."""


SOURCE_CHANGED = "it changed while it was being read; try again once nothing is writing to it"
NO_MPI = "no MPI was found ({}); load your site's MPI module, or reinstall SDS with its mpich extra"
FAILURE_MARK = "sds: "  # begins the line of a job's log in which a rank says why it gave up
