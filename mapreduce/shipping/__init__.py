"""What travels with a job besides its functions, as both ends know it."""
