"""The supervisor's side: the disk cap, eviction, deletion, export and import."""
