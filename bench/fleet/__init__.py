"""Several replicas, a router and an S3 server, all on this machine's loopback."""
