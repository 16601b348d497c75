"""Messages to and from plain types, with no sockets."""
