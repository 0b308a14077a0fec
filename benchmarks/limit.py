"""About the fastest that a line bootstrap can be: hand-derived Newton steps compiled by numba.

It has no safeguards, bounds or statuses, and uses a quicker, weaker random generator.
"""

import numba
import numpy as np


@numba.njit(fastmath=True, error_model="numpy")
def newton(rows, counts, start):
    x, y, vx, vy = rows[0], rows[1], rows[2], rows[3]
    a, b, s = start[0], start[1], start[2] ** 2
    for _ in range(20):
        ga = gb = gs = haa = hab = has = hbb = hbs = hss = 0.0
        for i in range(len(x)):
            w, vb = 1 / (s + vy[i] + b * b * vx[i]), 2 * b * vx[i]
            cw, u = counts[i] * w, (y[i] - a - b * x[i]) * w
            dv, dvv, drv = cw - counts[i] * u * u, cw * (2 * u * u - w), 2 * cw * u
            ga -= 2 * counts[i] * u
            gb += dv * vb - 2 * counts[i] * u * x[i]
            gs += dv
            haa += 2 * cw
            hab += 2 * cw * x[i] + drv * vb
            has += drv
            hbb += 2 * cw * x[i] ** 2 + 2 * drv * vb * x[i] + dvv * vb * vb + 2 * dv * vx[i]
            hbs += drv * x[i] + dvv * vb
            hss += dvv
        gb -= len(x) * 2 * b / (1 + b * b)
        hbb -= len(x) * 2 * (1 - b * b) / (1 + b * b) ** 2
        hbb, hbs, hss = hbb - hab * hab / haa, hbs - hab * has / haa, hss - has * has / haa
        rb, rs = gb - ga * hab / haa, gs - ga * has / haa
        ds = (rs - rb * hbs / hbb) / (hss - hbs * hbs / hbb)
        db = (rb - hbs * ds) / hbb
        da = (ga - hab * db - has * ds) / haa
        a, b, s = a - da, b - db, max(s - ds, s / 2)
        if abs(ga * da + gb * db + gs * ds) < 2e-6:
            break
    return a, b, np.sqrt(s)


@numba.njit(parallel=True)
def bootstrap(rows, start, replicates):
    n, samples = rows.shape[1], np.empty((replicates, 3))
    for k in numba.prange(replicates):
        counts, state = np.zeros(n), np.uint64(k) * np.uint64(n)
        for _ in range(n):
            state += np.uint64(1)
            bits = state * np.uint64(0x9E3779B97F4A7C15)
            bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
            bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
            counts[(bits >> np.uint64(32)) * np.uint64(n) >> np.uint64(32)] += 1
        samples[k, 0], samples[k, 1], samples[k, 2] = newton(rows, counts, start)
    return samples
