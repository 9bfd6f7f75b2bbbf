"""What the pictures show."""

import dask.array as da
import matplotlib.pyplot as plt
import numpy as np
import pytest
import scipy.sparse
import zarr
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


@pytest.mark.parametrize("d", [2, 6])
@pytest.mark.parametrize(
    "store",
    [scipy.sparse.csr_array, zarr.array, lambda X: da.from_array(X, (70, 2))],
    ids=["sparse", "zarr", "dask"],
)
def test_any_form_of_rows_gives_the_same_picture(store, d):
    X = blobs(d=d)
    found, expected = (plot.clusters(x, kmeans(x, 4, init=X[:4])) for x in (store(X), X))
    for drawn, right in zip(found.collections, expected.collections, strict=True):
        assert_allclose(abs(drawn.get_offsets()), abs(right.get_offsets()), atol=1e-9)
        assert_array_equal(drawn.get_facecolors(), right.get_facecolors())


def test_directions_are_drawn_on_the_circle():
    X = 9 * blobs(d=2)
    live = plot.Live(X, metric="cosine")
    result = kmeans(X, 4, metric="cosine", callback=live)
    for drawn in (*live.ax.collections, *plot.clusters(X, result, metric="cosine").collections):
        assert_allclose(np.linalg.norm(drawn.get_offsets(), axis=1), 1)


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
