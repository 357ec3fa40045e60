"""A cost model of a local SSD, in round numbers."""

from sds.models.read_costs import StorageProfile
from sds.proto import model_pb2 as pb
from sds.proto.trace_pb2 import Axis, Pattern

_NANOSECONDS = {
    "CONSTANT": 3000,
    "BLOCK_DEPTH": 4000,
    "SOURCE_GAPS": 60_000,
    "REPLICA_WAITS": 80_000,
    "REPLICA_GAPS": 15_000,
    "SOURCE_READS": 1000,
    "SOURCE_BYTES": 0.1,
    "CHUNKS_LOADED": 5000,
    "INFLATED_BYTES": 1.5,
    "DEFLATED_BYTES": 2,
    "UNFILTERED_BYTES": 1.5,
    "REPLICA_READS": 1500,
    "REPLICA_BYTES": 0.15,
    "CHUNKS": 3000,
    "SOURCE_RUNS": 15,
    "TILES": 400,
    "REPLICA_RUNS": 6,
    "GATHERED_ELEMENTS": 1.5,
    "TRANSPOSED_BYTES": 0.3,
    "RESULT_BYTES": 0.05,
    "GIVEN_SECONDS": 1e9,
    "DIRECT_INFLATED_BYTES": 0.6,
    "DIRECT_DEFLATED_BYTES": 0.8,
    "DIRECT_UNFILTERED_BYTES": 1.5,
    "SCATTERED_RUNS": 4,
    "REPLICA_OPENS": 200_000,
}
COEFFICIENTS = [_NANOSECONDS.get(name, 0) / 1e9 for name in pb.Feature.keys()]  # noqa: SIM118
CALIBRATION = pb.Calibration(
    models=[pb.Model(name="extended", coefficients=COEFFICIENTS)],
    build_bytes_per_second=2e8,
    seek_seconds=8e-5,
    bytes_per_second=1e9,
)
PROFILE = StorageProfile(COEFFICIENTS, b"", 256 << 20, 80_000, 2e8)


def pattern(lengths, shape, reads=10, seconds=0.0, **counts):
    """Reads that fell anywhere."""
    axes = [
        Axis(length=n, stride=1, block=1, high=extent, alignment=1)
        for n, extent in zip(lengths, shape, strict=True)
    ]
    return Pattern(
        axes=axes, pieces=1, reads=reads, seconds=seconds, **{"visitors": 1, "moves": reads} | counts
    )
