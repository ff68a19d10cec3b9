"""A deterministic world for the shipped protocol code. One seed replays a whole run."""
