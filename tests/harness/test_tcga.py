"""The TCGA tasks, and their download. A server on loopback holds a small imitation of the sources."""

import hashlib
import http.server
import io
import os
import shutil
import tarfile
import threading
import tomllib
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

from mil_bench import InputError, load_dataset
from mil_bench.catalogue.datasets import catalogue, groups, tcga_tasks
from mil_bench.cli import main
from mil_bench.data import downloads, tcga
from mil_bench.data.splits import stratified_folds

FEATURES = f"HIPT-abc/3-Self-Supervised-Eval/embeddings_slide_lib/{tcga.FEATURES}"
MUTATIONS = f"HIPT-abc/2-Weakly-Supervised-Subtyping/dataset_csv/{tcga.MUTATIONS}"
NORMAL, STRANGER = "TCGA-A0-0000-11Z-00-DX1.ab", "TCGA-ZZ-9999-01Z-00-DX1.ab"


def packed(files, links=()):
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w:gz") as archive:
        for name, target in links:
            link = tarfile.TarInfo(name)
            link.type, link.linkname = tarfile.SYMTYPE, target
            archive.addfile(link)
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return content.getvalue()


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    """A finished download: twelve patients of each of three types, at four sites each. Every third has two slides."""
    folder = tmp_path_factory.mktemp("data") / "tcga"
    (folder / "hipt" / tcga.FEATURES).mkdir(parents=True)
    rows = [
        (f"TCGA-{letter}{n % 4}-{n:04}", kind, "Infiltrating Ductal Carcinoma", int(n < 9), 100 + n)
        for letter, kind in {"A": "LUAD", "B": "LUSC", "C": "BRCA"}.items()
        for n in range(12)
    ]
    patients = pd.DataFrame(rows, columns=tcga.CLINICAL_COLUMNS).astype({"OS.time": object})
    patients.loc[[1, 2, 11], "OS.time"] = [0, -5, "#N/A"]
    patients.to_excel(folder / tcga.CLINICAL, sheet_name="TCGA-CDR")
    names = [f"{row[0]}-01Z-00-DX{k}.ab" for n, row in enumerate(rows) for k in range(1, 2 + (n % 3 == 0))]
    random = np.random.default_rng(0)
    for name in [*names, NORMAL, STRANGER]:
        torch.save(torch.tensor(random.random((3, 4), np.float32)), folder / "hipt" / tcga.FEATURES / f"{name}.pt")
    breast = pd.DataFrame({"slide_id": [f"{name}.svs" for name in names if name[5] == "C"], "oncotree_code": "IDC"})
    breast["TP53_mut"] = (breast.index < 5).astype(int)
    breast.loc[15, "oncotree_code"] = "MDLC"
    breast.to_csv(folder / "hipt" / tcga.MUTATIONS)
    return folder


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        """Each path has a list of answers, whose last is repeated: a status, a body, or a body and a false length."""
        self.server.asked.append(self.path)
        answers = self.server.answers[self.path]
        answer = answers.pop(0) if len(answers) > 1 else answers[0]
        if isinstance(answer, int):
            self.send_error(answer)
            return
        body, length = answer if isinstance(answer, tuple) else (answer, len(answer))
        self.send_response(200)
        self.send_header("Content-Length", str(length))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *args):
        pass


@pytest.fixture
def server(sources, monkeypatch):
    workbook = (sources / tcga.CLINICAL).read_bytes()
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as running:
        running.files = {f"{FEATURES}/{path.name}": path.read_bytes() for path in sources.glob("hipt/*/*.pt")}
        running.files |= {MUTATIONS: (sources / "hipt" / tcga.MUTATIONS).read_bytes(), "HIPT-abc/README.md": b"text"}
        running.asked, running.answers = [], {"/hipt": [packed(running.files)], "/clinical": [workbook]}
        threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        address = f"http://127.0.0.1:{running.server_port}"
        contents = downloads.contents_digest(sources / "hipt")
        monkeypatch.setattr("pooch.core.time.sleep", lambda seconds: None)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(tcga, "HIPT", replace(tcga.HIPT, address=f"{address}/hipt", contents=contents))
        monkeypatch.setattr(tcga, "CLINICAL_ADDRESS", f"{address}/clinical")
        monkeypatch.setattr(tcga, "CLINICAL_SHA256", hashlib.sha256(workbook).hexdigest())
        yield running
        running.shutdown()


@pytest.fixture
def data(server, sources):
    return sources.parent


def download(folder):
    return main(["download", "tcga", "--data-dir", str(folder)])


def test_one_download_serves_every_task_in_any_folder(server, data, tmp_path, capsys):
    assert download(tmp_path) == 0
    assert server.asked == ["/clinical", "/hipt"]
    notice = capsys.readouterr().err
    assert notice.count("375 MB") == notice.count("non-commercial") == 1
    assert sorted(os.listdir(tmp_path / "tcga")) == [tcga.CLINICAL, "hipt"]
    assert load_dataset("tcga.lung", tmp_path).fingerprint == load_dataset("tcga.lung", data).fingerprint
    assert len(server.asked) == 2 and "375 MB" not in capsys.readouterr().err


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ("status 429", "HTTP 429 Too Many Requests; try again"),
        ("interrupted", "the connection broke off"),
        ("cut short", "damaged or cut short"),
        ("a web page", "damaged or cut short"),
        ("changed file", "does not hold the expected files"),
        ("missing file", "does not hold the expected files"),
    ],
)
def test_a_failed_download_leaves_nothing_and_its_advice_works(server, tmp_path, capsys, fault, reason):
    (whole,), first = server.answers["/hipt"], next(iter(server.files))
    faults = {
        "status 429": 429,
        "interrupted": (whole[: len(whole) // 2], len(whole)),
        "cut short": whole[: len(whole) // 2],
        "a web page": b"<html>Sign in</html>",
        "changed file": packed(server.files | {first: server.files[first][:-1] + b"x"}),
        "missing file": packed({name: content for name, content in server.files.items() if name != first}),
    }
    server.answers["/hipt"] = [faults[fault]]
    assert download(tmp_path) == 2
    message, by_hand = capsys.readouterr().err, tmp_path / "tcga/hipt.tar.gz"
    assert message.index("non-commercial") < message.index(reason)
    assert tcga.HIPT.address in message and str(by_hand) in message
    assert os.listdir(tmp_path / "tcga") == [tcga.CLINICAL]
    by_hand.write_bytes(whole)
    assert download(tmp_path) == 0 and by_hand.exists()


def test_a_download_is_tried_again(server, tmp_path):
    (whole,) = server.answers["/hipt"]
    server.answers["/hipt"] = [429, (whole[:100], len(whole)), whole]
    assert download(tmp_path) == 0 and server.asked.count("/hipt") == 3


def test_offline_one_message_names_both_files(server, tmp_path):
    server.answers["/clinical"] = [503]
    with pytest.raises(InputError, match=r"(?s)/clinical.*\.xlsx.*/hipt.*hipt\.tar\.gz"):
        tcga.slides(tmp_path)


def test_only_the_expected_plain_files_are_unpacked(server, tmp_path):
    strays = [f"{FEATURES}/../../../../TCGA-out.pt", f"{FEATURES}/TCGA-/../../TCGA-out.pt", f"{tmp_path}/TCGA-out.pt"]
    links = [(FEATURES, str(tmp_path)), (f"{FEATURES}/TCGA-link.pt", str(tmp_path / "TCGA-out.pt"))]
    server.answers["/hipt"] = [packed(server.files | dict.fromkeys(strays, b"x"), links)]
    assert download(tmp_path / "data") == 0
    written = {path.name for path in tmp_path.rglob("*") if not path.is_dir()}
    assert written == {name.rpartition("/")[2] for name in server.files} - {"README.md"} | {tcga.CLINICAL}


@pytest.mark.parametrize("excess", ["members", "unpacked bytes", "bytes sent"])
def test_limits(server, tmp_path, monkeypatch, excess):
    monkeypatch.setattr(downloads, "MOST_BYTES", 200_000)
    monkeypatch.setattr(downloads, "MOST_MEMBERS", 60)
    server.answers["/hipt"] = {
        "members": [packed({f"file{number}": b"" for number in range(61)})],
        "unpacked bytes": [packed({"zeros": bytes(200_001)})],
        "bytes sent": [bytes(200_001)],
    }[excess]
    with pytest.raises(InputError, match="far more than it should"):
        tcga.slides(tmp_path)
    assert os.listdir(tmp_path / "tcga") == [tcga.CLINICAL]


def test_a_changed_folder_is_refused_and_left(data, tmp_path):
    shutil.copytree(data / "tcga", tmp_path / "tcga")
    (tmp_path / "tcga/hipt/.DS_Store").touch()
    path = tcga.slides(tmp_path)["path"][0]
    path.write_bytes(b"mine")
    with pytest.raises(InputError, match="not as it was published"):
        load_dataset("tcga.lung", tmp_path)
    assert path.read_bytes() == b"mine"


def test_tasks_hold_only_tumour_slides_with_labels(data):
    lung = load_dataset("tcga.lung", data)
    assert not {NORMAL, STRANGER} & set(tcga.slides(data)["slide"])
    assert (len(lung), lung.classes, lung.positive_known) == (32, ("LUAD", "LUSC"), True)
    assert lung.labels.tolist() == [name[5] == "B" for name in lung.ids]
    assert lung.groups == tuple(name[:12] for name in lung.ids)
    tp53 = load_dataset("tcga.tp53", data)
    assert (len(tp53), tp53.labels.sum(), tp53.classes[1]) == (15, 5, "mutated")


def test_under_survival_a_bag_is_a_patient_with_a_time_above_zero(data):
    for options in ({}, {"group_column": "site"}):
        dataset = load_dataset("tcga.os.luad", data, **options)
        numbers = [int(name[8:]) for name in dataset.ids]
        assert sorted(numbers) == [0, *range(3, 11)]
        assert dataset.labels.tolist() == [[100 + n, n < 9] for n in numbers]
        assert dataset.bags.sizes.tolist() == [6 if n % 3 == 0 else 3 for n in numbers]
    for split in stratified_folds(dataset, 2, 0):
        assert not {dataset.ids[bag][5:7] for bag in split.train} & {dataset.ids[bag][5:7] for bag in split.test}


def test_the_draw_of_patients_and_slides_is_fixed(data, monkeypatch):
    monkeypatch.setitem(tcga_tasks(), "tcga.lung", replace(tcga_tasks()["tcga.lung"], one_slide=True, patients=2))
    assert [name[5:23] for name in load_dataset("tcga.lung", data).ids] == [
        "A0-0008-01Z-00-DX1",
        "A3-0011-01Z-00-DX1",
        "B0-0000-01Z-00-DX2",
        "B1-0005-01Z-00-DX1",
    ]


@pytest.mark.parametrize("flag", ["group_column", "label_column", "positive_class", "features"])
def test_flags_that_a_task_cannot_follow_are_refused_before_a_download(server, tmp_path, flag):
    with pytest.raises(InputError, match="--config"):
        load_dataset("tcga.lung", tmp_path, **{flag: "gender"})
    assert not server.asked


def test_the_codes_of_one_hospital_for_two_cancers_are_one_group(data):
    dataset = load_dataset("tcga.lung", data, group_column="site")
    group_of = {name[5:7]: group for name, group in zip(dataset.ids, dataset.groups, strict=True)}
    assert group_of["B0"] == group_of["B1"] != group_of["B2"]
    assert tcga.tcga_hospitals()["AA"] == tcga.tcga_hospitals()["AG"]  # colon and rectum


def test_a_report_says_which_scores_hold_out_hospitals(data, tmp_path, capsys):
    places = ["--results", str(tmp_path / "results"), "--reports", str(tmp_path / "reports")]
    run = ["--datasets", "tcga.lung", "--models", "meanmil", "--folds", "2", "--epochs", "1", "--data-dir", str(data)]
    assert main([*run, *places, "--group-column", "site"]) == 0
    printed = " ".join(capsys.readouterr().out.split())
    assert "tcga.lung (by site)" in printed and "grouped by hospital" in printed
    assert main(["report", *places[:3], str(tmp_path / "again")]) == 0
    (config,) = (tmp_path / "again").rglob("config.toml")
    assert tomllib.loads(config.read_text())["datasets"]["tcga.lung"]["group-column"] == "site"
    assert "Chen" in next((tmp_path / "reports").rglob("*.bib")).read_text()


def test_only_the_tcga_groups_start_its_download():
    assert {group for group, names in groups().items() if set(names) & set(tcga_tasks())} == {
        "tcga",
        "tcga.os",
        "tcga.dev",
    }


@pytest.mark.parametrize(
    ("name", "fingerprint"), [("tcga.bowel", "c797c6e43cbf6d29"), ("tcga.os.paad", "bfd5502069927361")]
)
def test_the_real_tasks(name, fingerprint):
    if not tcga.is_present(None):
        pytest.skip("MIL_BENCH_DATA does not point at the TCGA slides")
    dataset, listing = load_dataset(name), catalogue()[name]
    positive = dataset.labels.reshape(len(dataset), -1)[:, -1].sum()
    assert (len(dataset), positive, dataset.bags.sizes.sum()) == (listing.bags, listing.positive, listing.instances)
    assert dataset.fingerprint == fingerprint
