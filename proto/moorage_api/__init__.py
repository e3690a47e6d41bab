"""The wire protocols of Moorage, and a client library for them."""
