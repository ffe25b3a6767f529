"""What this device and this build have: cores, memory, Android and backends."""
