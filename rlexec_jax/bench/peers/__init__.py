"""Other libraries' PPO on this product's configuration. Each module runs as a process."""
