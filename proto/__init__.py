"""The messages and the gRPC service. The modules beside this one are generated at build time."""
