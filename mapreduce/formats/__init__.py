"""Files as a job's input and output."""
