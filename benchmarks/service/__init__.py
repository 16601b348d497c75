"""Peers and a stand-in tracker, for measuring and testing the service."""
