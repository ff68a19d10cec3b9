"""How figures and their targets are printed."""

missed = []


def heading(text):
    print(f"\n## {text}", flush=True)


def figure(label, value):
    print(f"{label:<76}{value}", flush=True)


def target(label, value, *, at_least=None, at_most=None):
    met = value >= at_least if at_least is not None else value <= at_most
    bound = f"at least {at_least}" if at_least is not None else f"at most {at_most}"
    figure(label, f"{value:<10,.2f}{'meets' if met else 'MISSES'} {bound}")
    if not met:
        missed.append(label)


def check(is_right, what):
    if not is_right:
        raise SystemExit(f"wrong result: {what}")
