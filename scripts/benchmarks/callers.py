"""Several callers at once, each in a process of its own."""

import multiprocessing
import time


def seconds_of(count, call):
    """Each `call(number, barrier)` waits at the barrier before and after the work that counts."""
    context = multiprocessing.get_context("fork")
    barrier = context.Barrier(count + 1)
    callers = [context.Process(target=call, args=(number, barrier)) for number in range(count)]
    for caller in callers:
        caller.start()
    barrier.wait()
    began = time.perf_counter()
    barrier.wait()
    seconds = time.perf_counter() - began
    for caller in callers:
        caller.join()
    return seconds
