"""The named datasets, and their download from a server on loopback."""

import hashlib
import http.server
import os
import threading
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from scipy.io import loadmat
from sklearn.datasets import load_digits

from mil_bench import InputError, load_dataset
from mil_bench.cli import main
from mil_bench.data import catalogue
from mil_bench.data.digits import digit_bags

CONTENT = b"the file"


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Serves musk1.mat, which the catalogue then expects to hold CONTENT."""
    (tmp_path / "served").mkdir()
    (tmp_path / "served/musk1.mat").write_bytes(CONTENT)
    handler = partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "served")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as running:
        threading.Thread(target=running.serve_forever, args=(0.02,), daemon=True).start()
        monkeypatch.setattr("pooch.core.time.sleep", lambda seconds: None)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(catalogue, "ADDRESS", f"http://127.0.0.1:{running.server_port}/")
        listing = replace(catalogue.catalogue()["musk1"], sha256=hashlib.sha256(CONTENT).hexdigest())
        monkeypatch.setitem(catalogue.catalogue(), "musk1", listing)
        yield running
        running.shutdown()


def test_download_fetches_a_missing_file(server, tmp_path):
    assert main(["download", "musk1", "--data-dir", str(tmp_path / "data")]) == 0
    assert (tmp_path / "data/musk1.mat").read_bytes() == CONTENT


def test_a_download_with_the_wrong_hash_is_not_kept(server, tmp_path):
    (tmp_path / "served/musk1.mat").write_bytes(b"another")
    with pytest.raises(InputError, match="wrong sha256"):
        load_dataset("musk1", tmp_path / "data")
    assert not list((tmp_path / "data").iterdir())


def test_with_no_network_one_message_says_what_to_do(server, tmp_path, capsys):
    server.shutdown()
    server.server_close()
    assert main(["--datasets", "musk1", "--data-dir", str(tmp_path / "data")]) == 2
    message = capsys.readouterr().err
    assert len(message.splitlines()) == 3
    assert all(part in message for part in (catalogue.ADDRESS + "musk1.mat", str(tmp_path / "data"), "digits"))


def test_a_download_is_tried_again_and_a_failure_names_its_status(server, tmp_path, monkeypatch):
    served, aside = tmp_path / "served/musk1.mat", tmp_path / "aside"
    served.rename(aside)
    with pytest.raises(InputError, match="HTTP 404"):
        load_dataset("musk1", tmp_path / "data")
    monkeypatch.setattr("pooch.core.time.sleep", lambda seconds: aside.exists() and aside.rename(served))
    assert main(["download", "musk1", "--data-dir", str(tmp_path / "data")]) == 0


def test_the_data_folder_may_be_several(server, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("MIL_BENCH_DATA", os.pathsep.join([str(tmp_path / "empty"), str(tmp_path / "served")]))
    assert main(["download", "musk1"]) == 0
    assert str(tmp_path / "served") in capsys.readouterr().out and not (tmp_path / "empty").exists()


@pytest.mark.parametrize("name", ["birds.hermitthrush", "corel.beach", "protein", "biocreative.component", "corel"])
def test_the_larger_sets(name):
    listing, *_ = files = catalogue.files_of(name)
    if not all((catalogue.data_folder(None, each) / each.file).exists() for each in files):
        pytest.skip("MIL_BENCH_DATA does not point at these files")
    dataset = load_dataset(name)
    assert (len(dataset), dataset.bags.sizes.sum(), dataset.bags.width) == (
        listing.bags,
        listing.instances,
        listing.features,
    )
    assert np.bincount(dataset.labels)[1:].tolist() == [listing.positive] * max(1, len(files) - 1)
    if name == "corel":
        assert sorted(dataset.bags.digests) == sorted(load_dataset("corel.beach").bags.digests)


def test_another_file_of_the_same_name_is_refused_and_left(server, tmp_path):
    (tmp_path / "musk1.mat").write_bytes(b"mine")
    with pytest.raises(InputError, match="sha256 differs"):
        load_dataset("musk1", tmp_path)
    assert (tmp_path / "musk1.mat").read_bytes() == b"mine"


def test_groups():
    sizes = {name: len(members) for name, members in catalogue.groups().items()}
    assert sizes == {
        "news": 13,
        "web": 6,
        "image": 3,
        "medicine": 2,
        "paper": 24,
        "core": 8,
        "dev": 12,
        "birds.all": 13,
        "corel.all": 20,
        "biocreative": 2,
        "all": 72,
        "tcga": 5,
        "tcga.os": 11,
        "tcga.dev": 6,
        "probes": 6,
    }


@pytest.mark.parametrize("name", ["news.aa", "news.se", "musk2", "tiger", "web7", "mutagenesis2"])
def test_real_files_match_the_catalogue_without_their_last_column(name, data_dir):
    dataset, listing = load_dataset(name, data_dir), catalogue.catalogue()[name]
    measured = len(dataset), dataset.labels.sum(), dataset.bags.sizes.sum(), dataset.bags.width
    assert measured == (listing.bags, listing.positive, listing.instances, listing.features)
    stored = loadmat(data_dir / listing.file)["data"][0, 0]
    np.testing.assert_array_equal(dataset.bags[0], stored[:, :-1].astype(np.float32))
    assert (dataset.instance_labels is not None) == name.startswith("news")


def test_digit_bags_are_positive_when_they_hold_a_nine():
    dataset, digits = load_dataset("digits"), load_digits().target
    members = digit_bags(digits)
    assert len(np.unique(np.concatenate(members))) == dataset.bags.sizes.sum()
    assert dataset.labels.tolist() == [9 in digits[rows] for rows in members]
    assert (len(dataset), dataset.labels.sum(), dataset.bags.sizes.min(), dataset.bags.sizes.max()) == (120, 60, 4, 12)
