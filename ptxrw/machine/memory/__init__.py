"""Where buffers and variables lie, the bytes that they hold, and how an address finds them."""
