"""What the pictures show."""

import dask.array as da
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from samples import blobs
from scipy.spatial.distance import pdist
from sklearn.metrics import adjusted_rand_score

import xpkmeans
from xpkmeans import assign, choose_k, evaluate, kmeans, plot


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


def test_a_few_clusters_are_projected_on_the_plane_of_their_centres(rng):
    X = rng.normal(size=(300, 30)) * np.r_[[0.1] * 29, 2] + 3 * np.eye(3, 30)[np.arange(300) % 3]
    result = kmeans(X, 3, init=3 * np.eye(3, 30))
    places = plot.clusters(X, result).collections[1].get_offsets()
    assert_allclose(pdist(places), pdist(result.centers))


def test_many_clusters_in_many_columns_get_a_map(rng):
    X = rng.normal(rng.normal(size=(50, 100))[np.arange(2000) % 50])
    ax = plot.clusters(X, kmeans(X, 50, random_state=0))
    dots, places = (np.array(each.get_offsets()) for each in ax.collections)
    colours = np.unique(ax.collections[0].get_facecolors(), axis=0, return_inverse=True)[1]
    assert adjusted_rand_score(colours, assign(dots, places)[0]) > 0.95
    assert [text.get_text() for text in ax.texts] == list(map(str, range(50)))
    assert "not to scale" in ax.get_xlabel()


@pytest.mark.parametrize("kind", ["kmeans", "KMeans", "MiniBatchKMeans"])
def test_two_named_columns_of_unlike_scales(kind):
    X = pd.DataFrame(blobs() * [10, 1, 1e4], columns=["age", "visits", "income"])
    fitted = kmeans(X, 3) if kind == "kmeans" else getattr(xpkmeans, kind)(3).fit(X)
    ax = plot.clusters(X, fitted, columns=["age", 2])
    assert (ax.get_xlabel(), ax.get_ylabel(), ax.get_aspect()) == ("age", "income", "auto")
    assert_array_equal(np.sort(ax.collections[0].get_offsets()[:, 1]), np.sort(X["income"]))
    with pytest.raises(ValueError, match="two of the names 'age', 'visits', 'income'"):
        plot.clusters(X, fitted, columns=["age", "height"])


def test_pixels_have_their_centres_colours(rng):
    X = rng.integers(256, size=(300, 3), dtype="uint8")
    result = kmeans(X, 5)
    assert_allclose(
        plot.clusters(X, result).collections[1].get_facecolors()[:, :3],
        result.centers / 255,
        rtol=1e-6,
    )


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
    for drawn in (*live.ax.collections, *plot.clusters(X, result).collections):
        assert_allclose(np.linalg.norm(drawn.get_offsets(), axis=1), 1)


@pytest.mark.parametrize(("n", "d", "n_dots"), [(50_000, 1, 20_000), (1, 5, 1)])
def test_few_dots_stand_for_many_rows(n, d, n_dots):
    X, ax = blobs(n, d), plt.subplots()[1]
    assert plot.clusters(X, kmeans(X, 1, engine="portable"), ax=ax) is ax
    assert ax.collections[0].get_offsets().shape == (n_dots, 2)


def test_other_rows_than_were_clustered_are_refused():
    with pytest.raises(ValueError, match="X has 9 rows and the result 200 labels"):
        plot.clusters(blobs(9), kmeans(blobs(), 2))


def test_the_live_view_ends_on_the_winning_start():
    X = blobs(d=2)
    live = plot.Live(X)
    result = kmeans(X, 9, n_init=5, random_state=0, callback=live)
    _, centers = live.ax.collections
    assert_array_equal(centers.get_offsets(), result.centers)
    assert live.ax.get_title().startswith(f"iteration {result.n_iter},")


def test_the_curves():
    X = blobs()
    result = kmeans(X, 4, random_state=0)
    assert_array_equal(plot.distortion(result).lines[0].get_ydata(), result.distortion)
    model = xpkmeans.KMeans(4, random_state=0).fit(X)
    assert_array_equal(plot.distortion(model).lines[0].get_ydata(), result.distortion)
    choice = choose_k(X, [4, 1], random_state=0)
    for ax in (plot.elbow(X, [4, 1], random_state=0), plot.elbow(choice)):
        ks, inertias = ax.lines[0].get_data()
        assert (list(ks), inertias[1]) == ([1, 4], choice.results[4].inertia)
        assert inertias[0] == pytest.approx(X.var(axis=0).sum() * len(X))


def test_the_choice_and_the_silhouettes():
    X = blobs(spread=0.02)
    choice = choose_k(X, range(2, 7), random_state=0)
    curve, mark = plot.choice(choice).lines
    assert list(curve.get_ydata()) == [one.silhouette for one in choice.scores.values()]
    assert mark.get_xdata()[0] == 4
    report = evaluate(X, choice.best)
    for ax in (plot.silhouette(report), plot.silhouette(X, choice.best)):
        assert (len(ax.collections), ax.lines[0].get_xdata()[0]) == (4, report.silhouette)
        widest = max(each.get_paths()[0].vertices[:, 0].max() for each in ax.collections)
        assert widest == report.row_silhouettes.max()


@pytest.mark.slow
def test_the_live_view_animates_in_a_notebook(monkeypatch):
    import nbformat
    from nbclient import NotebookClient

    class Client(NotebookClient):
        def process_message(self, message, *arguments):
            if message["msg_type"].endswith("display_data"):
                frames.append(message["content"]["data"]["image/png"])
            return super().process_message(message, *arguments)

    monkeypatch.delenv("MPLBACKEND", raising=False)
    code = (
        "import numpy as np; from xpkmeans import kmeans, plot\n"
        "X = np.random.default_rng(0).random((200, 2))\n"
        "result = kmeans(X, 4, init=X[:4], max_iter=3, callback=plot.Live(X, pause=0))"
    )
    notebook, frames = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(code)]), []
    Client(notebook, timeout=120).execute()
    (picture,) = (output for output in notebook.cells[0].outputs if "data" in output)
    assert (len(set(frames)), picture.data["image/png"]) == (4, frames[-1])
