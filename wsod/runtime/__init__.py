"""Process-level services: devices, memory, threads, logging and message formatting."""
