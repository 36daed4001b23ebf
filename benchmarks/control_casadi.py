"""The rival in control.py: direct multiple shooting with RK4, by CasADi and IPOPT."""

import itertools
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import casadi as ca
import numpy as np
from scipy.integrate import solve_ivp


class System(NamedTuple):
    """``rates`` takes the state and one control. The largest of the final ``terms`` is minimised.

    IPOPT is given its logarithm if it ``spans_decades``.
    """

    rates: ca.Function
    terms: ca.Function
    start: np.ndarray
    spans_decades: bool = False


def make_system(x: Any, u: Any, rates: list[Any], terms: list[Any], start: Any) -> System:
    return System(
        ca.Function("rates", [x, u], [ca.cse(ca.vertcat(*rates))]),
        ca.Function("terms", [x], [ca.vertcat(*terms)]),
        np.array(start, float),
    )


def write_regression(p: Mapping[str, Any]) -> System:
    D, eta = ca.SX.sym("D"), ca.SX.sym("eta")
    return make_system(D, eta, [-2 * eta * D + eta**2 * (D + p["noise"] ** 2)], [D / 2], [1])


def write_mixture(p: Mapping[str, Any], integrates_gap: bool = False) -> System:
    """The state is M, R+, R-, Q and, if it is the objective, the integral of the squared gap."""
    x, rho = ca.SX.sym("x", 4 + integrates_gap), ca.SX.sym("rho")
    M, R, Q, eta = x[0], x[1:3], x[3], p["eta"]
    means = ca.DM([p["m_star_plus"], p["m_star_minus"]])
    overlaps = ca.DM([[1, p["teacher_overlap"]], [p["teacher_overlap"], 1]])
    rates, losses = ca.SX.zeros(4), []
    for k, (group, share) in enumerate((("plus", rho), ("minus", 1 - rho))):
        delta, mean = p[f"delta_{group}"], p[f"m_star_{group}"]
        alpha = math.erf(mean / math.sqrt(2 * delta))
        beta = math.sqrt(2 * delta / math.pi) * math.exp(-(mean**2) / (2 * delta))
        losses.append(M**2 - 2 * M * alpha + Q * delta - 2 * R[k] * beta + 1)
        rates += (share * eta) * ca.vertcat(
            (alpha - M) * p["v"] + beta * mean - delta * M,
            (alpha - M) * means + beta * overlaps[:, k] - delta * R,
            2 * ((alpha - M) * M + beta * R[k] - delta * Q) + eta * delta * losses[k],
        )
    if integrates_gap:
        return make_system(x, rho, [rates, (losses[0] - losses[1]) ** 2], [x[4]], np.zeros(5))
    return make_system(x, rho, [rates], losses, np.zeros(4))


def write_committee(p: Mapping[str, Any]) -> System:
    """Saad and Solla's equations for two erf units on each side, with no entry of Q twice."""
    x, eta = ca.SX.sym("x", 7), ca.SX.sym("eta")
    Q, R = ca.blockcat([[x[0], x[1]], [x[1], x[2]]]), ca.reshape(x[3:], 2, 2)
    C, signs = ca.blockcat([[Q, R], [R.T, ca.DM.eye(2)]]), (-1, -1, 1, 1)
    pairs = [
        (a, b, signs[a] * signs[b] * (1 if a == b else 2))
        for a, b in itertools.combinations_with_replacement(range(4), 2)
    ]

    def compute_drift(i: int, b: int) -> Any:
        total = 0
        for c, sign in enumerate(signs):
            root = ca.sqrt((1 + C[i, i]) * (1 + C[c, c]) - C[i, c] ** 2)
            total += sign * (C[b, c] - C[i, b] * C[i, c] / (1 + C[i, i])) / root
        return eta * 2 / math.pi * total

    def compute_noise(i: int, k: int) -> Any:
        size = (1 + C[i, i]) * (1 + C[k, k]) - C[i, k] ** 2

        def tilt(a: int, b: int) -> Any:
            crossed = C[i, k] * (C[i, a] * C[k, b] + C[k, a] * C[i, b])
            own = (1 + C[k, k]) * C[i, a] * C[i, b] + (1 + C[i, i]) * C[k, a] * C[k, b]
            return size * C[a, b] + crossed - own

        roots = [ca.sqrt(size + tilt(a, a)) for a in range(4)]
        total = sum(n * ca.asin(tilt(a, b) / (roots[a] * roots[b])) for a, b, n in pairs)
        return (2 * eta / math.pi) ** 2 * total / ca.sqrt(size)

    upper = ((0, 0), (0, 1), (1, 1))
    rates = [compute_drift(i, k) + compute_drift(k, i) + compute_noise(i, k) for i, k in upper]
    rates += [compute_drift(i, n) for n in (2, 3) for i in (0, 1)]
    error = sum(
        n * ca.asin(C[a, b] / ca.sqrt((1 + C[a, a]) * (1 + C[b, b]))) / math.pi for a, b, n in pairs
    )
    start = [*(p["Q0"][i][k] for i, k in upper), *np.ravel(p["R0"], order="F")]
    return make_system(x, eta, rates, [error], start)._replace(spans_decades=True)


def judge_protocol(system: System, edges: np.ndarray, protocol: np.ndarray) -> float:
    """The objective by SciPy's DOP853, which neither optimiser has seen."""
    state = system.start
    for span, u in zip(itertools.pairwise(edges), protocol, strict=True):
        state = solve_ivp(
            lambda _, x, u: system.rates(x, u).full().ravel(),
            span,
            state,
            "DOP853",
            args=(u,),
            rtol=1e-12,
            atol=1e-14,
        ).y[:, -1]
    return float(system.terms(state).full().max())


def build_piece(system: System, substeps: int) -> ca.Function:
    """The state at the end of a piece, from that at its start, its control and its length."""
    first, u, length = ca.SX.sym("x", len(system.start)), ca.SX.sym("u"), ca.SX.sym("length")
    x, h = first, length / substeps
    for _ in range(substeps):
        k1 = system.rates(x, u)
        k2 = system.rates(x + h / 2 * k1, u)
        k3 = system.rates(x + h / 2 * k2, u)
        k4 = system.rates(x + h * k3, u)
        x = x + h / 6 * (k1 + 2 * (k2 + k3) + k4)
    return ca.Function("piece", [first, u, length], [x])


def shoot(system: System, piece: ca.Function, edges: np.ndarray, protocol: np.ndarray) -> Any:
    """The state at the end of each piece, in columns."""
    return piece.mapaccum(len(protocol))(system.start, protocol[None], np.diff(edges)[None])


def count_substeps(system: System, edges: np.ndarray, protocol: np.ndarray, error: float) -> int:
    """The fewest, to a fifth, that give this protocol's objective within ``error``."""
    exact = judge_protocol(system, edges, protocol)
    for substeps in np.unique(np.round(1.2 ** np.arange(32)).astype(int)).tolist():
        end = shoot(system, build_piece(system, substeps), edges, protocol)[:, -1]
        if abs(system.terms(end).full().max() - exact) <= error:
            return substeps
    raise RuntimeError("RK4 does not reach that accuracy")


class MultipleShooting:
    """Making one builds the problem with its exact Jacobian and Hessian.

    To ``expand`` it into scalar operations costs time in building, and may save some in solving.
    """

    def __init__(self, system: System, edges: np.ndarray, substeps: int, expand: bool) -> None:
        self.system, self.edges, self.piece = system, edges, build_piece(system, substeps)
        count = len(edges) - 1
        controls, ends = ca.MX.sym("u", 1, count), ca.MX.sym("x", len(system.start), count)
        starts = ca.horzcat(system.start, ends[:, :-1])
        defects = ca.vec(self.piece.map(count)(starts, controls, np.diff(edges)[None]) - ends)
        terms = system.terms(ends[:, -1])
        problem = {"x": ca.veccat(controls, ends), "f": terms, "g": defects}
        if system.spans_decades:
            problem["f"] = ca.log(terms)
        self.has_ceiling = terms.numel() > 1
        if self.has_ceiling:
            ceiling = ca.MX.sym("ceiling")
            problem = {
                "x": ca.veccat(controls, ends, ceiling),
                "f": ceiling,
                "g": ca.vertcat(defects, terms - ceiling),
            }
        self.least = np.where(np.arange(problem["g"].numel()) < defects.numel(), 0, -np.inf)
        quiet = {"print_time": False, "show_eval_warnings": False}
        options = {"expand": expand, "ipopt": {"print_level": 0, "sb": "yes"}, **quiet}
        self.solver = ca.nlpsol("solver", "ipopt", problem, options)

    def solve(self, constant: float, bounds: tuple[float, float]) -> np.ndarray:
        """The protocol that IPOPT finds from a constant and its trajectory."""
        count = len(self.edges) - 1
        protocol = np.full(count, constant)
        ends = shoot(self.system, self.piece, self.edges, protocol)
        guess = ca.veccat(protocol, ends)
        if self.has_ceiling:
            guess = ca.vertcat(guess, ca.mmax(self.system.terms(ends[:, -1])))
        lows, highs = np.outer([-np.inf, np.inf], np.ones(guess.numel()))
        lows[:count], highs[:count] = bounds
        found = self.solver(x0=guess, lbx=lows, ubx=highs, lbg=self.least, ubg=0)
        return found["x"].full()[:count, 0].clip(*bounds)
