"""Gathers a job's code, modules and their variables, for `worker.importer` to unpack."""
