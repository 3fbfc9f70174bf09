"""The built-in routes, encoders and codecs."""
