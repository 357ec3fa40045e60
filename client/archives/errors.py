"""Why an archive is left to xarray's own `open_mfdataset`."""


class UnavailableError(Exception):
    """A file is missing, unreadable or open for writing. Only netCDF4 can tell what comes of that."""


class ScatteredError(Exception):
    """Some of a file's data may lie in other files, whose changes its identity does not show."""


class TooIntricateError(Exception):
    """The files cannot be combined without loading their data. Only dask can do that lazily."""


class UncombinedError(Exception):
    """Its argument says which file is the cause."""
