"""How a slot's owners come to hold the same entries."""
