"""What the supervisor and the processes that it starts say to each other."""
