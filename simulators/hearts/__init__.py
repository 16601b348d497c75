"""A population of beating hearts with coronaries, whose motion depends partly on their shape."""

from simulators.hearts.beating import BeatingHeart

__all__ = ["BeatingHeart"]
