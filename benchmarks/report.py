"""Figures as Markdown tables, each beside its target."""


def quantile(values, share):
    ordered = sorted(values)
    return ordered[min(len(ordered) - 1, int(share * len(ordered)))]


def against(value, limit, unit="", digits=2):
    return f"{value:,.{digits}f}{unit}" + (f" (MISSES {limit:g})" if limit is not None and value > limit else "")


def print_table(title, header, rows):
    lines = [f"| {' | '.join(map(str, row))} |" for row in (header, ["---"] * len(header), *rows)]
    print("", title, "", *lines, sep="\n", flush=True)
