"""Files from joblib.dump and pickle.dump."""

import bz2
import gzip
import io
import os
import pickle
import random

import joblib
import lz4.frame
import ml_dtypes
import numpy as np
import pytest
import scipy.sparse
import torch
from arrays import STATE, Touches, analyze_bytes, assert_holds, flipped, left_out, records, rules
from servers import files_in
from sklearn import compose, datasets, ensemble, feature_selection, impute, linear_model, pipeline, preprocessing, svm
from support import SEED, assert_metrics, noise

METHODS = ["zlib", "gzip", "bz2", "xz", "lzma", "lz4"]


def dumped(value=STATE, method=None, protocol=None):
    stream = io.BytesIO()
    joblib.dump(value, stream, compress=(method, 1) if method else 0, protocol=protocol)
    return stream.getvalue()


WRITERS = {"joblib": dumped, "joblib2": lambda value: dumped(value, protocol=2)}
WRITERS |= {f"pickle{n}": lambda value, n=n: pickle.dumps(value, n) for n in range(2, 6)}
ANY_WRITER = pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)


@pytest.fixture
def analyze(tmp_path):
    return lambda data, *options, name="model": analyze_bytes(tmp_path / name, data, *options)


@pytest.mark.parametrize("method", METHODS)
def test_compression(analyze, method):
    run = analyze(dumped(method=method))
    assert_holds(run, STATE)
    assert (run.code, run.checkpoint["format"], run.checkpoint["metadata"]) == (0, "joblib", {"compression": method})
    assert (run.checkpoint["coverage"]["bytes_checksummed"] > 0) == (method not in ["lzma", "lz4"])


def test_compressed_pickle_in_several_streams(analyze):
    data = pickle.dumps(STATE)
    for compress in [gzip.compress, bz2.compress]:
        assert_holds(analyze(compress(data[:7000]) + compress(data[7000:])), STATE)


@ANY_WRITER
def test_kinds_of_array(analyze, write):
    a, (table, fields) = STATE["a"], records(align=False)
    arrays = {"fortran": a.T, "swapped": (a * 2).astype(">f8"), "scalar": np.array(2.5), "flags": a > 0}
    arrays |= {"bf16": a.astype(ml_dtypes.bfloat16), "fp8": a.astype(ml_dtypes.float8_e4m3fn), "none": np.zeros(0)}
    sparse = scipy.sparse.csr_matrix(np.triu(a))
    ragged = np.array([a[0], a[1, :3]], object)
    others = {"text": np.array(["cat"]), "days": np.arange(3).astype("M8[D]"), "objects": np.array(["dog", None])}
    others["strings"] = np.array(["fox"], np.dtypes.StringDType())
    run = analyze(write(others | {"table": table, "sparse": sparse, "ragged": ragged} | arrays))
    arrays |= {f"table.{name}": field for name, field in fields.items()} | {"ragged.0": a[0], "ragged.1": a[1, :3]}
    assert_holds(run, arrays | {f"sparse.{part}": getattr(sparse, part) for part in ["data", "indices", "indptr"]})
    assert (run.code, left_out(run)) == (0, {*others, "table.label"})


@pytest.fixture(scope="module")
def model():
    """With missing values, constant features and features of very different sizes."""
    samples, labels = datasets.load_breast_cancer(return_X_y=True)
    samples[labels == 0, 25], samples[:, 7], samples[:, 8] = np.nan, np.nan, 0
    numbers = pipeline.make_pipeline(
        impute.SimpleImputer(), preprocessing.StandardScaler(), feature_selection.SelectKBest()
    )
    columns = compose.ColumnTransformer([("numbers", numbers, slice(20))], remainder="passthrough")
    voters = [
        ("forest", ensemble.RandomForestClassifier(8, random_state=0)),
        ("boosted", ensemble.HistGradientBoostingClassifier(max_iter=8)),
        ("svm", pipeline.make_pipeline(impute.KNNImputer(), svm.SVC())),
    ]
    return pipeline.Pipeline([("columns", columns), ("vote", ensemble.VotingClassifier(voters))]).fit(samples, labels)


@ANY_WRITER
def test_scikit_learn(analyze, model, write):
    run = analyze(write(model))
    assert (run.code, run.alarms) == (0, [])
    forest, boosted, _ = model["vote"].estimators_
    tree, members = forest.estimators_[3].tree_, "steps.vote.estimators_"
    expected = {
        "steps.columns.transformers_.numbers.steps.standardscaler.mean_": model[0]["numbers"][1].mean_,
        f"{members}.0.estimators_.3.tree_.nodes.threshold": tree.threshold,
        f"{members}.0.estimators_.3.tree_.values": tree.value,
        f"{members}.1._predictors.7.0.nodes.gain": boosted._predictors[7][0].nodes["gain"],
    }
    for name, array in expected.items():
        assert_metrics(run.tensors[name], torch.from_numpy(array.copy()))


def test_a_grid_of_penalties_may_span_any_range(analyze):
    model = linear_model.RidgeCV(alphas=np.logspace(-10, 10, 30)).fit(*datasets.load_diabetes(return_X_y=True))
    run = analyze(dumped(model))
    assert (run.code, run.alarms) == (0, []) and "alphas" in run.tensors


def test_scikit_learn_faults_are_still_found(analyze):
    scaler = preprocessing.StandardScaler().fit(STATE["a"])
    scaler.scale_[3] = np.nan
    assert analyze(dumped(scaler)).flagged("non-finite") == {"scale_"}
    # Only this format's names are taken for scikit-learn's.
    stream = io.BytesIO()
    torch.save({"scores_": torch.tensor([np.nan])}, stream)
    assert analyze(stream.getvalue()).flagged("non-finite") == {"scores_"}


def test_torch_tensors(analyze):
    mixed = {"a": STATE["a"], "b": torch.from_numpy(STATE["b"])}
    for data, kind in [(dumped(mixed, "zlib"), "joblib"), (pickle.dumps(mixed), "pytorch")]:
        run = analyze(data)
        assert_holds(run, {name: STATE[name] for name in mixed})
        assert run.checkpoint["format"] == kind


def test_unsafe_pickles(tmp_path, analyze):
    hook = Touches(tmp_path / "ran")
    boxed = STATE | {"box": np.array([hook, None])}
    wrapped = dumped({"w": np.zeros(8)})
    start = wrapped.index(b"\xff") - 1
    # pickle.load would run what joblib.load takes for padding.
    disguised = wrapped[:start] + b"(cos\nsystem\n".ljust(41, b".") + wrapped[wrapped.index(bytes(64), start) :]
    files = [dumped(STATE | {"hook": hook}, "xz"), dumped(boxed), pickle.dumps(boxed), pickle.dumps(os.system)]
    for data in [*files, disguised, gzip.compress(pickle.dumps(hook))[:-4]]:
        run = analyze(data)
        assert run.code == 1 and "unsafe-pickle" in rules(run)
    assert not (tmp_path / "ran").exists()


@ANY_WRITER
def test_cut_file_keeps_its_whole_arrays(analyze, write):
    data = write({"step": 5, "model": {"layers": [{"w": -STATE["a"]}, STATE]}})
    run = analyze(data[:-3000])
    assert (rules(run), run.flagged("truncated")) == (["truncated"], {"model.layers.1.c"})
    for name, array in [("0.w", -STATE["a"]), ("1.b", STATE["b"])]:
        assert_metrics(run.tensors[f"model.layers.{name}"], torch.from_numpy(array))


def test_stream_checksums(analyze):
    summed = lz4.frame.compress(dumped(), content_checksum=True)
    for data, at in [(dumped(method="zlib"), -1), (dumped(method="gzip"), -6), (summed, -1)]:
        run = analyze(flipped(data, len(data) + at))
        assert rules(run) == ["checksum-mismatch"]
        assert run.flagged("checksum-mismatch") == set(run.tensors) >= {"a"}


@pytest.mark.parametrize("method", [None, *METHODS])
def test_cuts_and_changed_bytes(analyze, method):
    data = dumped({name: array[:2] for name, array in STATE.items()}, method)
    healthy, chance = analyze(data), random.Random(SEED)
    for size in [*chance.sample(range(8, len(data)), 10), len(data) - 1]:
        assert rules(analyze(data[:size], name="m.joblib")) == ["truncated"], size
    for at in chance.sample(range(len(data)), 20):
        run = analyze(flipped(data, at, chance.randrange(1, 256)), name="m.joblib")
        assert run.code in (0, 1, 2), at
        if run.code == 0 and healthy.checkpoint["coverage"]["bytes_checksummed"]:
            assert run.tensors == healthy.tensors, at


def test_what_is_not_read_does_not_pass(analyze):
    run = analyze(dumped(STATE | {"odd": np.ones(3, ml_dtypes.int4), "last": STATE["a"] * 2}))
    assert (run.code, run.flagged("unread-tensor")) == (2, {"odd"}) and run.tensors["last"]["metrics"]
    assert analyze(pickle.dumps(STATE) * 2).code == 2
    assert "before 0.10" in analyze(b"ZF0x1f4".ljust(21) + b"\x78\x9c\0\0").stderr


def test_large_stream_is_read_forwards(tmp_path, box):
    arrays = {name: noise(2100, 2100, seed=seed).numpy() for seed, name in enumerate("ab")}
    (tmp_path / "m.joblib").write_bytes(gzip.compress(dumped(arrays), 0))
    # Going back in the stream would need a temporary file.
    run = box.analyze(tmp_path / "m.joblib", TMPDIR=tmp_path / "absent")
    assert run.code == 0 and run.checkpoint["coverage"]["bytes_checksummed"] > 32 << 20
    assert [run.tensors[name]["metrics"]["max"] for name in arrays] == [array.max() for array in arrays.values()]


@pytest.mark.parametrize("write", [dumped, pickle.dumps, lambda value: dumped(value, "lz4")])
def test_remote(tmp_path, box, write):
    data = write({name: noise(600, 500, seed=seed).numpy() for seed, name in enumerate("abc")})
    local = analyze_bytes(tmp_path / "m.pkl", data, "--num-workers", 1)
    server = box.serve(files_in(tmp_path))
    assert box.analyze(f"{server.url}/m.pkl").tensors == local.tensors
    assert len(server.requests) <= 10 and server.sent < 1.2 * len(data)
