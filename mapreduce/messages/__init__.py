"""What is said about jobs, with a module for each conversation."""
