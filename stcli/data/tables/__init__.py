"""Parse files into tables of text, numbers and timestamps. The modules of `layouts` interpret them."""
