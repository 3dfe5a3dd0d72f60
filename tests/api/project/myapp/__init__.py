"""The application that the examples in the docs import."""
