"""What a stream is made of: routes, frames, codecs, and the links and files that carry them."""
