import errno
import io
import os
import shutil
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from benchmarks.ogb_files import write_ogb_files
from gmnn_scale import progress, resources
from gmnn_scale.datasets import open_source
from gmnn_scale.datasets.ogb_catalogue import DATASETS
from gmnn_scale.errors import UserError

NAME = "ogbn-arxiv"
GRAPH = "nodes=200,edges=500,features=4"


def content_of(folder):
    files = (file for file in folder.rglob("*") if file.is_file() and file.suffix != ".gmnn-lock")
    return {str(file.relative_to(folder)): file.read_bytes() for file in files}


def zipped(files, top="arxiv"):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in files.items():
            archive.writestr(zipfile.ZipInfo(f"{top}/{name}"), content)
    return buffer.getvalue()


@pytest.fixture
def files(tmp_path):
    return content_of(write_ogb_files(NAME, GRAPH, tmp_path / "site"))


@pytest.fixture(autouse=True)
def server(ogb_server, files, monkeypatch):
    """With room for the published sizes, which are checked before any download."""
    monkeypatch.setattr(resources, "free_disk", lambda path: 10**12)
    monkeypatch.setattr(resources, "available_memory", lambda: 10**11)
    ogb_server.body = zipped(files)
    return ogb_server


@pytest.fixture
def root(tmp_path):
    return tmp_path / "root"


@pytest.fixture
def load(tmp_path, root):
    def load_and_check(name=NAME, root=root):
        graph = open_source(name, root=root, cache=tmp_path / "cache")
        assert graph.fingerprint == open_source(f"generated:{GRAPH}").fingerprint
        return graph

    return load_and_check


@pytest.mark.parametrize("name", DATASETS)
def test_a_download_happens_once_and_keeps_only_what_is_needed(tmp_path, server, root, load, name):
    dataset = DATASETS[name]
    files = content_of(write_ogb_files(name, GRAPH, tmp_path / "other"))
    server.body = zipped(files | {"mapping/names.csv": b"", "../../stray": b""}, dataset.archive)
    assert load(name).path == load(name).path
    assert server.starts == [0]
    kept = {f"{dataset.folder_name}/{file}" for file in [*dataset.files, "RELEASE_v1.txt"]}
    assert set(content_of(root)) == kept
    assert not list(tmp_path.rglob("stray"))


def test_a_dropped_connection_is_resumed_as_long_as_it_gains(server, load, monkeypatch, caplog):
    monkeypatch.setattr(progress, "SECONDS_BETWEEN_LINES", 0)
    server.faults = [0.3, 503, 0.3, 0.3, 0.0, 0.3]
    with caplog.at_level("INFO", "gmnn_scale"):
        load()
    assert len(server.starts) == 7
    assert server.starts[-1] > 0.7 * len(server.body)
    assert any(line.endswith("arxiv.zip: 100%, 0:00:00 left") for line in caplog.messages)


def test_the_next_run_resumes(server, root, load):
    server.faults = [0.5, 503, 503]
    with pytest.raises(UserError, match=r"Could not download ogbn-arxiv.*503.*resumes"):
        load()
    assert not (root / "ogbn_arxiv").exists()
    load()
    assert server.starts[-1] == len(server.body) // 2 - 1


def test_a_server_that_ignores_ranges(server, load):
    server.ranges, server.faults = False, [0.5, 0.2]
    load()


def test_a_server_that_never_gets_further_is_given_up(server, load):
    server.ranges, server.faults = False, [0.5] * 9
    with pytest.raises(UserError, match="connection closed after"):
        load()
    assert len(server.starts) == 3


@pytest.mark.parametrize("padding", [0, 100_000])
def test_a_file_that_changed_is_fetched_from_its_start(server, files, load, padding):
    new = server.body
    server.body = bytes(len(new) + padding)
    server.faults = [0.5, lambda: setattr(server, "body", new)]
    load()
    assert [start > 0 for start in server.starts] == [False, True, False]


@pytest.mark.parametrize("fault", ["not found", "a page", "flipped bit", "no edges", "no length"])
def test_a_bad_download_is_never_kept(server, files, root, load, fault):
    whole = server.body
    edges = files.pop("raw/edge.csv.gz")
    server.body = {
        "not found": b"",
        "a page": b"<html>Log in</html>",
        "flipped bit": whole.replace(edges, edges[:-1] + bytes([edges[-1] ^ 1])),
        "no edges": zipped(files),
        "no length": whole[:-100],
    }[fault]
    server.lengths = fault != "no length"
    with pytest.raises(UserError, match="Could not download ogbn-arxiv"):
        load()
    assert (content_of(root), server.starts) == ({}, [0])
    server.body = whole
    load()


def test_a_full_disk_while_unpacking_keeps_the_archive(server, root, load, monkeypatch):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(shutil, "copyfileobj", fail)
        with pytest.raises(UserError, match=r"Cannot write.*No space left"):
            load()
    assert not (root / "ogbn_arxiv").exists()
    load()
    assert server.starts == [0, len(server.body) - 1]


def test_one_of_several_callers_downloads(server, load):
    with ThreadPoolExecutor(4) as threads:
        assert len(set(threads.map(lambda _: load().path, range(4)))) == 1
    assert server.starts == [0]


@pytest.mark.parametrize("case", ["no root", "read-only", "occupied"])
def test_the_cache_takes_what_the_root_cannot(tmp_path, server, root, load, monkeypatch, case):
    mine = root / ("ogbn_arxiv/processed/data.pt" if case == "occupied" else "arxiv.zip")
    mine.parent.mkdir(parents=True)
    mine.write_bytes(b"mine")
    if case == "read-only":  # permission bits do not bind the superuser
        monkeypatch.setattr(os, "access", lambda path, *_, **__: path != root)
    for _ in range(2):
        load(root=None if case == "no root" else root)
    assert (tmp_path / "cache/downloads/ogbn_arxiv/raw/edge.csv.gz").is_file()
    assert (list(content_of(root).values()), server.starts) == ([b"mine"], [0])


def test_the_users_incomplete_folder_gets_a_message(server, root, load):
    (write_ogb_files(NAME, GRAPH, root) / "raw/edge.csv.gz").unlink()
    before = content_of(root)
    with pytest.raises(UserError, match=r"lacks raw/edge\.csv\.gz\. Add them"):
        load()
    assert (content_of(root), server.starts) == (before, [])


@pytest.mark.parametrize(
    ("disk", "memory", "message"),
    [
        (10**11, 10**11, r"about 15\d\.\d GB of disk.*100\.0 GB is free"),
        (10**12, 5 * 10**8, r"GB of memory, and 0\.50 GB is available"),
    ],
)
def test_too_little_room_is_refused_before_any_request(
    server, load, monkeypatch, disk, memory, message
):
    monkeypatch.setattr(resources, "free_disk", lambda path: disk)
    monkeypatch.setattr(resources, "available_memory", lambda: memory)
    with pytest.raises(UserError, match=message):
        load("ogbn-papers100M")
    assert server.starts == []
