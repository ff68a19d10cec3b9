"""What a job's own code is written with."""
