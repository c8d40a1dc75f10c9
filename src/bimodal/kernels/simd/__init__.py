"""Vector instructions, and rows packed to suit them."""
