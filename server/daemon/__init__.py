"""The server as a process: its lifetime, log, endpoints and checks of its setup."""
