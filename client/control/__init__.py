"""How a command talks to the server."""
