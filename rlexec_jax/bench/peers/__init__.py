"""Other libraries' agents on this product's configuration. Each library runs as a process."""
