"""The independent directions of a Gaussian, and the rules that integrate along one of them."""

import math

import numpy as np

from symdyn.codegen.runtime.core import compiled

# How an integrand depends on a linear form. A kind p >= 1 is a polynomial of degree p.
KINKED_FORM = -1
BENDING_FORM = -2

PANEL_SIZE = 32
MOST_HERMITE_NODES = 12
MOST_LINE_NODES = 160
SHORTEST_PANEL = 1e-11
FARTHEST_NODE = 37.0

# Gauss-Lobatto on [-1, 1]. It samples the ends, so no kink can hide just inside a panel.
PANEL_BASIS = np.polynomial.Legendre.basis(PANEL_SIZE - 1)
PANEL_NODES = np.concatenate(([-1.0], PANEL_BASIS.deriv().roots().real, [1.0]))
PANEL_WEIGHTS = 2.0 / (PANEL_SIZE * (PANEL_SIZE - 1) * PANEL_BASIS(PANEL_NODES) ** 2)
# The four highest Legendre polynomials that a panel resolves; their share estimates its error.
PANEL_PROBES = np.polynomial.legendre.legvander(PANEL_NODES, PANEL_SIZE - 1)[:, -4:].copy()
# HERMITE_RULES[n - 1] holds the nodes and weights of the n-point Gauss-Hermite rule.
HERMITE_RULES = np.array(
    [
        np.pad(np.polynomial.hermite_e.hermegauss(n), ((0, 0), (0, MOST_HERMITE_NODES - n)))
        for n in range(1, MOST_HERMITE_NODES + 1)
    ]
)

# One direction x of the nested integral, and the state of the integral along it.
LINE_RECORD = np.dtype(
    [
        ("slope", "f8", 8),  # z = origin + slope x + what the inner directions add
        ("origin", "f8", 8),
        ("blur", "f8", 8),  # the standard deviation of what they add
        ("degree", "i8"),  # total degree of the polynomial forms that move
        ("bend", "f8"),  # largest slope of the other forms; infinite if only panels will do
        ("tolerance", "f8"),  # absolute; it loosens where the outer directions have little weight
        ("digits", "f8"),  # -log of the relative error that a fixed rule aims at
        ("alias", "f8"),  # the most that a trapezoid rule may differ from that of twice its step
        ("size", "i8"),  # the current batch of nodes, of which `filled` have their values
        ("filled", "i8"),
        ("nodes", "f8", MOST_LINE_NODES),
        ("weights", "f8", MOST_LINE_NODES),
        ("values", "f8", MOST_LINE_NODES),
        ("magnitudes", "f8", MOST_LINE_NODES),
        ("total", "f8"),  # the integral so far, and that of the absolute value
        ("magnitude", "f8"),
        ("seen", "f8"),  # a cautious guess at the final magnitude, from all panels tried
        ("start", "f8"),  # panels run from `start`; those before `left` are done
        ("left", "f8"),
        ("pending", "i8"),  # right edges still to reach, the nearest last; 0 for a fixed rule
        ("edges", "f8", MOST_LINE_NODES),
    ]
)


@compiled
def find_directions(
    lines: np.ndarray, cov: np.ndarray, kinds: np.ndarray, curved: bool
) -> tuple[int, int]:
    """Pivoted Cholesky: kinked forms outermost, then unknown, bending and polynomial ones.

    Returns how many directions there are, and how many of them are not polynomial.
    """
    n, count, fields = len(kinds), 0, 0
    rest = np.empty(n)  # variance not yet explained
    for i in range(n):
        rest[i] = cov[i, i] if cov[i, i] > 0.0 else 0.0
    while True:
        pivot, best = -1, -1
        for i in range(n):
            priority = 3 if kinds[i] == KINKED_FORM else 1 if kinds[i] == BENDING_FORM else 2
            priority = 0 if kinds[i] >= 0 else priority
            # A jump feels the square root of a neglected variance, so it gets the finer cut.
            if rest[i] <= (1e-15 if priority >= 2 else 1e-13) * abs(cov[i, i]):
                rest[i] = 0.0
            elif priority > best or (priority == best and rest[i] > rest[pivot]):
                pivot, best = i, priority
        if pivot < 0:
            return count, fields
        line, length = lines[count], math.sqrt(rest[pivot])
        line["degree"], line["bend"] = 0, 0.0
        for i in range(n):
            slope, bound = cov[i, pivot], math.sqrt(rest[i])
            for k in range(count):
                slope -= lines[k]["slope"][i] * lines[k]["slope"][pivot]
            slope /= length
            if i == pivot or abs(slope) > bound * (1.0 - 4e-16):
                slope = length if i == pivot else math.copysign(bound, slope)
            rest[i] = (bound - slope) * (bound + slope)
            line["slope"][i], line["blur"][i] = slope, math.sqrt(rest[i])
            if slope != 0.0 and kinds[i] >= 0:
                line["degree"] += kinds[i]
            elif slope != 0.0 and (curved or kinds[i] != BENDING_FORM):
                line["bend"] = math.inf
            elif abs(slope) > line["bend"]:
                line["bend"] = abs(slope)
        count += 1
        fields += best > 0


@compiled
def place_fixed_rule(line: np.void) -> bool:
    """Gauss-Hermite along a polynomial or short direction, else the trapezoid rule, if one fits."""
    bend, digits = line["bend"], line["digits"]
    size, error = line["degree"] // 2 + 1, 1.0
    if bend > 0.0:
        target = math.exp(-digits)
        for n in range(1, MOST_HERMITE_NODES + 2):
            error *= n * 1.5 * bend * bend
            size += 1
            if n > 1 and error < target:
                break
    if size <= MOST_HERMITE_NODES:
        line["size"], line["alias"] = size, math.inf
        for i in range(size):
            line["nodes"][i] = HERMITE_RULES[size - 1, 0, i]
            line["weights"][i] = HERMITE_RULES[size - 1, 1, i] / math.sqrt(2.0 * math.pi)
        return True
    # The spectrum falls like a Gaussian, then exponentially at the distance of tanh's poles.
    reach = math.sqrt(2.0 * (digits + line["degree"]))
    digits += 4.0 + 2.0 * line["degree"]
    strip = 1.0 / math.sqrt(0.5 / digits + 4.0 * bend * bend / (math.pi * math.pi))
    frequency = digits / strip + 0.5 * strip
    step = 2.0 * math.pi / frequency
    if bend == 0.0 or not 2.0 * reach < step * (MOST_LINE_NODES - 2):
        return False
    strip = strip if strip < 0.5 * frequency else 0.5 * frequency
    line["alias"] = 300.0 * math.exp(0.5 * strip * (strip - frequency))
    half = int(reach / step + 0.5)
    line["size"] = 2 * half + 1
    for i in range(2 * half + 1):
        x = (i - half) * step
        line["nodes"][i] = x
        line["weights"][i] = math.exp(-0.5 * x * x) * (step / math.sqrt(2.0 * math.pi))
    return True


@compiled
def add_edge(line: np.void, x: float) -> None:
    """Make x an edge between panels, if it lies ahead, in range and apart from the others."""
    edges, at = line["edges"], line["pending"]
    while at > 0 and edges[at - 1] < x:
        at -= 1
    before = line["left"] if at == line["pending"] else edges[at]
    if at > 0 and before + SHORTEST_PANEL < x < edges[at - 1] - SHORTEST_PANEL:
        for i in range(line["pending"], at, -1):
            edges[i] = edges[i - 1]
        edges[at] = x
        line["pending"] += 1


@compiled
def mark_features(line: np.void, kinds: np.ndarray) -> None:
    """Put edges where a form crosses zero sharply, and around that point on the feature's scale."""
    halved = False
    for i in range(len(kinds)):
        slope = line["slope"][i]
        if kinds[i] >= 0 or slope == 0.0:
            continue
        centre = -line["origin"][i] / slope
        for softness in range(0 if kinds[i] == KINKED_FORM else 1, 2):
            width = math.sqrt(line["blur"][i] * line["blur"][i] + softness) / abs(slope)
            if width < 0.7:
                add_edge(line, centre)
                halved = halved or abs(centre) < 1.0
            for _ in range(2):
                width *= 6.0
                if 0.0 < width < 2.0:
                    add_edge(line, centre - width)
                    add_edge(line, centre + width)
    if not halved:
        add_edge(line, 0.0)


@compiled
def plan_panels(line: np.void, kinds: np.ndarray, horizon: float) -> None:
    """The first panels. They cover the range where the Gaussian weight matters.

    They also look just past each jump within `horizon`, since a heavy tail may start only there.
    """
    reach = math.sqrt(2.0 * line["digits"]) + 0.7
    left, right = -reach, reach
    for i in range(len(kinds)):
        if kinds[i] == KINKED_FORM and abs(line["origin"][i]) < horizon * abs(line["slope"][i]):
            centre = -line["origin"][i] / line["slope"][i]
            if line["blur"][i] < 0.7 * abs(line["slope"][i]):
                left, right = min(left, centre - 0.5), max(right, centre + 0.5)
    line["start"], line["left"], line["edges"][0], line["pending"] = left, left, right, 1
    line["seen"] = 0.0
    add_edge(line, -reach)
    add_edge(line, reach)
    mark_features(line, kinds)


@compiled
def place_panel(line: np.void) -> None:
    """The nodes of the next panel. Its ends move in a little, to stay on their side of a jump."""
    left, right = line["left"], line["edges"][line["pending"] - 1]
    middle, half = 0.5 * (left + right), 0.5 * (right - left)
    line["size"] = PANEL_SIZE
    for i in range(PANEL_SIZE):
        line["nodes"][i] = middle + (half - 1e-13) * PANEL_NODES[i]


@compiled
def close_fixed_rule(line: np.void, relative: float) -> bool:
    """Sum a fixed rule. If it fails its checks, ask for more digits and return False."""
    total = magnitude = alternating = 0.0
    for i in range(line["size"]):
        total += line["weights"][i] * line["values"][i]
        alternating = line["weights"][i] * line["values"][i] - alternating
        magnitude += line["weights"][i] * line["magnitudes"][i]
    allowed, last = line["tolerance"] + relative * magnitude, line["size"] - 1
    poor = magnitude * math.exp(-line["digits"]) > 10.0 * allowed
    if line["alias"] < math.inf:
        tails = line["weights"][0] * (line["magnitudes"][0] + line["magnitudes"][last])
        poor = poor or tails > 30.0 * allowed
        poor = poor or abs(alternating) > line["alias"] * magnitude + allowed
    if poor and line["bend"] > 0.0:
        line["digits"] += 4.0
        return False
    line["total"], line["magnitude"] = total, magnitude
    return True


@compiled
def close_panel(line: np.void, kinds: np.ndarray, relative: float) -> bool:
    """Accept the panel, halve it or follow a heavy tail; True once the line is finished."""
    left, right = line["left"], line["edges"][line["pending"] - 1]
    scale = 0.5 * (right - left) / math.sqrt(2.0 * math.pi)
    total = magnitude = first = last = peak = a = b = c = d = 0.0
    for i in range(PANEL_SIZE):
        x, last = line["nodes"][i], line["magnitudes"][i]
        if last != 0.0:
            density = scale * math.exp(-0.5 * x * x)
            term, last = PANEL_WEIGHTS[i] * density * line["values"][i], density * last
            total, magnitude = total + term, magnitude + PANEL_WEIGHTS[i] * last
            a, b = a + term * PANEL_PROBES[i, 0], b + term * PANEL_PROBES[i, 1]
            c, d = c + term * PANEL_PROBES[i, 2], d + term * PANEL_PROBES[i, 3]
            first, peak = last if i == 0 else first, last if last > peak else peak
    error = abs(a) + abs(b) + abs(c) + abs(d)
    # The lesser of two nodes: one alone could sit on a singularity and excuse any error.
    x, middle = 0.5 * (left + right), PANEL_SIZE // 2
    seen = min(line["magnitudes"][middle - 1], line["magnitudes"][middle])
    line["seen"] = max(line["seen"], seen * scale * math.exp(-0.5 * x * x))
    allowed = line["tolerance"] + relative * (line["seen"] + line["magnitude"] + magnitude)
    # A tail goes on while the weighted integrand matters at its end, or is largest there.
    limit = 0.1 * allowed * (right - left)
    heavy_left = first > limit or (first == peak > 0.0 and left > 4.0 - FARTHEST_NODE)
    heavy_right = last > limit or (last == peak > 0.0 and right < FARTHEST_NODE - 4.0)
    if left == line["start"] and heavy_left:
        line["start"] = line["left"] = left - 4.0
        add_edge(line, left)
        mark_features(line, kinds)
    elif error > allowed:
        add_edge(line, 0.5 * (left + right))
    else:
        line["total"] += total
        line["magnitude"] += magnitude
        line["left"] = right
        if line["pending"] == 1 and heavy_right:
            line["edges"][0] = right + 4.0
            mark_features(line, kinds)
        else:
            line["pending"] -= 1
    stuck = error > allowed and right - left < 4.0 * SHORTEST_PANEL
    if stuck or left < -FARTHEST_NODE or right > FARTHEST_NODE or not magnitude < math.inf:
        line["total"] = math.nan
        return True
    return line["pending"] == 0
