"""A server's address on TCP. With `listen = "auto"` it publishes this in the home."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path


@dataclass(frozen=True)
class Endpoint:
    target: str  # in gRPC's syntax, which allows for many addresses
    token: str
    certificate: str = ""  # by default, the usual authorities are trusted
    name: str = ""  # in the certificate, if that is not the target's

    def write(self, path: Path) -> None:
        path.write_text(json.dumps(asdict(self)))

    @classmethod
    def read(cls, path: Path) -> "Endpoint":
        stored = json.loads(path.read_text())
        return cls(*(stored[key] for key in cls.__dataclass_fields__))
