"""What everyone shares: values, tables, the store and its migrations."""
