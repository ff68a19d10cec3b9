"""The part of MapReduce that runs in the user's own process."""
