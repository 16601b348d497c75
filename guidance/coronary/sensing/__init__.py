"""What images and signals show before any tree is placed on them."""
