"""The service around a session: sockets, queues, recording, health and rooms."""
