"""What the pictures show."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import blobs

from xpkmeans import kmeans, plot


@pytest.fixture(autouse=True)
def _no_windows():
    plt.switch_backend("agg")
    yield
    plt.close("all")


@pytest.mark.only("numpy", "strict", "cupy-standin", "cuda", "torch")
def test_rows_have_their_clusters_colours(backend):
    X = blobs(d=2)
    result = backend.native_kmeans(backend.put(X), 12, random_state=0)
    ax = plot.clusters(backend.put(X), result)
    (dots, centers), result = ax.collections, result.to_numpy()
    assert_array_equal(centers.get_offsets(), result.centers)
    labels = [result.labels[(dot == X).all(axis=1)].item() for dot in np.array(dots.get_offsets())]
    colours = list(map(tuple, dots.get_facecolors()))
    assert len(set(zip(labels, colours, strict=True))) == len(set(colours)) == 12
    assert ax.get_aspect() == 1


def test_many_columns_are_projected_on_their_widest_plane(rng):
    flat = rng.normal(size=(300, 2)) * [5, 2]
    X = flat @ np.linalg.qr(rng.normal(size=(30, 2)))[0].T + 100
    dots = np.array(plot.clusters(X, kmeans(X, 3)).collections[0].get_offsets())
    assert_allclose(dots.var(axis=0), np.linalg.eigvalsh(np.cov(flat.T, bias=True))[::-1])


@pytest.mark.parametrize(("n", "d", "n_dots"), [(50_000, 1, 20_000), (1, 5, 1)])
def test_few_dots_stand_for_many_rows(n, d, n_dots):
    X, ax = blobs(n, d), plt.subplots()[1]
    assert plot.clusters(X, kmeans(X, 1, engine="portable"), ax=ax) is ax
    assert ax.collections[0].get_offsets().shape == (n_dots, 2)


def test_other_rows_than_were_clustered_are_refused():
    with pytest.raises(ValueError, match="X has 9 rows and the result 200 labels"):
        plot.clusters(blobs(9), kmeans(blobs(), 2))


def test_the_live_view_follows_the_centres():
    X = blobs(d=2)
    live = plot.Live(X)
    result = kmeans(X, 4, init=X[:4], callback=live)
    _, centers = live.ax.collections
    assert_array_equal(centers.get_offsets(), result.centers)
    assert live.ax.get_title().startswith(f"iteration {result.n_iter},")


def test_the_curves():
    X = blobs()
    result = kmeans(X, 4, random_state=0)
    assert_array_equal(plot.distortion(result).lines[0].get_ydata(), result.distortion)
    ks, inertias = plot.elbow(X, [4, 1], random_state=0).lines[0].get_data()
    assert (list(ks), inertias[1]) == ([1, 4], result.inertia)
    assert inertias[0] == pytest.approx(X.var(axis=0).sum() * len(X))
