"""The ways in: the clients, the HTTP API and batch files."""
