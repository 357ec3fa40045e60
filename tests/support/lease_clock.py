"""Sets the lease's clock ahead, for all processes that have its variables."""

from support.site import wait_for


class LeaseClock:
    def __init__(self, folder):
        self._path, self._seconds = folder / "lease-clock", 0
        self.variables = {"SDS_TEST_CLOCK": str(self._path)}
        self.advance(0)

    def advance(self, seconds):
        self._seconds += seconds
        self._path.with_suffix(".new").write_text(str(self._seconds))
        self._path.with_suffix(".new").replace(self._path)

    def run_until(self, condition):
        """A taker counts from when it first sees the lease, which no test can tell."""
        return wait_for(lambda: condition() or self.advance(1))
