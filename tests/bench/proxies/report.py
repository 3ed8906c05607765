"""The results as Markdown tables and as a chart."""

import math
import statistics

WIDTH, LABELS, BAR, GAP, TOP = 760, 270, 11, 12, 52
COLOURS = {"coatcheck": "#0b7a5b", "Squid": "#8a94a6", "mitmproxy": "#c9ced8"}
LOWEST, HIGHEST = 0.25, 128


def ratio(samples, name):
    """The median of the ratios to HAProxy, each from one round."""
    pairs = zip(samples[name], samples["HAProxy"], strict=True)
    return statistics.median(ours / theirs for ours, theirs in pairs)


def row(*cells):
    return f"| {' | '.join(cells)} |"


def head(*cells):
    return f"{row(*cells)}\n{row(*['---'] * len(cells))}"


def rounded(number):
    return f"{number:,.0f}" if number >= 100 else f"{number:#.3g}"


def measure_row(measure, samples):
    figures = [rounded(statistics.median(values)) for values in samples.values()]
    ours = f"**{ratio(samples, 'coatcheck'):.2f}**"
    return row(f"{measure.title} ({measure.unit})", *figures, ours, str(measure.target or ""))


def place(value):
    share = math.log(min(max(value, LOWEST), HIGHEST) / LOWEST, HIGHEST / LOWEST)
    return LABELS + share * (WIDTH - LABELS - 40)


def text(x, y, words, anchor="start"):
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{words}</text>'


def box(x, y, width, height, colour):
    return f'<rect x="{x:.0f}" y="{y}" width="{width:.0f}" height="{height}" fill="{colour}"/>'


def chart(results):
    """`results` is a list of (measure, samples). Bars start at HAProxy's figure."""
    step = BAR * len(COLOURS) + GAP
    height = TOP + step * len(results)
    parts = [box(0, 0, WIDTH, height, "#fff"), text(10, 20, "Cost as a multiple of HAProxy's")]
    for index, (name, colour) in enumerate(COLOURS.items()):
        x = LABELS + 110 * index
        parts += [box(x, 10, BAR, BAR, colour), text(x + 16, 20, name)]
    for tick in (0.25, 1, 4, 16, 64):
        parts.append(box(place(tick), TOP - 6, 1, height, "#222" if tick == 1 else "#e4e7ec"))
        parts.append(text(place(tick), TOP - 10, tick, "middle"))
    for index, (measure, samples) in enumerate(results):
        top = TOP + step * index
        parts.append(text(LABELS - 10, top + 20, measure.title, "end"))
        for line, name in enumerate(name for name in COLOURS if name in samples):
            value = ratio(samples, name)
            left, right = sorted((place(1), place(value)))
            y = top + BAR * line
            parts.append(box(left, y, max(right - left, 1), BAR - 1, COLOURS[name]))
            parts.append(text(right + 4, y + 9, f"{value:.2f}" if value < 10 else f"{value:.0f}"))
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}"'
    style = 'font-family="sans-serif" font-size="11" fill="#222">'
    return "\n".join([f"{opening} {style}", *parts, "</svg>\n"])
