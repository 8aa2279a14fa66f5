"""The options of a search or fit, and the immutable Problem that they compile to."""
