"""The exact Gaussian filter, and the lattice's, as dense float64 matrices."""

import numpy as np


def exact_matrix(points):
    halves, exponents = (points * points).sum(axis=1) / 2, points @ points.T.copy()
    exponents -= halves
    exponents -= halves[:, None]
    return np.exp(exponents, out=exponents)


def exact_gradients(kernel, points, values, upstream, normalize):
    """For the values and the points, by the chain rule through each entry of the exact matrix."""
    sums = kernel.sum(axis=1, keepdims=True) if normalize else 1
    pulls = (upstream / sums) @ values.T
    if normalize:
        pulls -= (upstream * (kernel @ values) / sums**2).sum(axis=1, keepdims=True)
    pulls *= kernel
    for_points = sum(side @ points - side.sum(axis=1, keepdims=True) * points for side in (pulls, pulls.T))
    return kernel.T @ (upstream / sums), for_points


def lattice_matrix(points):
    count, d = points.shape
    size = d + 1
    basis = np.array([[1] * k + [-k] + [0] * (d - k) for k in range(1, size)]).T
    elevated = size * np.sqrt(2 / 3) * points @ (basis / np.linalg.norm(basis, axis=0)).T
    vertices, splat = {}, np.zeros((count * size, count))
    for point, x in enumerate(elevated):
        origin = size * np.rint(x / size).astype(int)
        ranks = np.argsort(np.argsort(origin - x, kind="stable")) + origin.sum() // size
        origin, ranks = origin - size * (ranks // size), ranks % size
        corners = np.array([origin + k - size * (ranks > d - k) for k in range(size)])
        weights = np.linalg.lstsq(np.vstack([(corners - origin).T, np.ones(size)]), [*(x - origin), 1])[0]
        for corner, weight in zip(corners, weights, strict=True):
            splat[vertices.setdefault(tuple(corner), len(vertices)), point] = weight
    grid = splat = splat[: len(vertices)]
    for step in 1 - size * np.eye(size, dtype=int):
        padded = np.vstack([grid, np.zeros(count)])
        ahead, behind = ([vertices.get(tuple(key + sign * step), -1) for key in vertices] for sign in (1, -1))
        grid = grid / 2 + (padded[ahead] + padded[behind]) / 4
    return np.sqrt(size) * (4 * np.pi / 3) ** (d / 2) * splat.T @ grid
