"""The billing flow."""
