"""Files to and from plain types."""
