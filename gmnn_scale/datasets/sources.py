"""From what the user typed to an open store, building it only if its source is new or changed.

Importers load scipy, torch and PyG inside their `read`, so that a cached store opens quickly.
"""

import hashlib
import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
from platformdirs import user_cache_path

from gmnn_scale.datasets import (
    generated,
    npz,
    ogb,
    ogb_catalogue,
    ogb_folders,
    planetoid,
    recipes,
    text,
    tu,
)
from gmnn_scale.datasets.survey import Outline, Survey, estimate, measure, outline_of, require_room
from gmnn_scale.errors import UserError
from gmnn_scale.graph.manifest import VERSION, has_origin, is_store
from gmnn_scale.graph.raw import RawGraph
from gmnn_scale.graph.store import Graph, check_split, open_store

logger = logging.getLogger(__name__)

GENERATED_PREFIX = "generated:"


@dataclass(frozen=True)
class Importer:
    name: str  # begins the name of the cached store
    stamp: object  # its repr changes whenever the source does
    read: Callable[[], RawGraph]
    outline: Callable[[], Outline] | None = None  # for sources that may be too large to prepare

    def origin(self, directed: bool, feature_bits: int) -> str:
        width = () if feature_bits == 32 else (feature_bits,)
        identity = repr((VERSION, self.stamp, directed, *width))
        return hashlib.sha256(identity.encode()).hexdigest()[:16]

    def cached_store(self, cache: Path | None, origin: str) -> Path:
        return (stores_folder(cache) / f"{self.name[:40]}-{origin}").resolve()


def open_source(
    source: str,
    *,
    root: Path | None = None,
    cache: Path | None = None,
    directed: bool = False,
    feature_bits: int = 32,
    out: Path | None = None,
    trained: dict | None = None,
) -> Graph:
    """Open a named graph, a prepared store, an `.npz` file or a folder in TU's or GMNN's format.

    Args:
        source: A name such as `cora`, `ogbn-arxiv` or `generated:demo`, or a path.
        root: Holds downloads in PyG's and OGB's layouts, and may be read-only.
        cache: Holds stores, and the downloads that `root` cannot take.
        directed: Keep the edges' directions instead of making them symmetric.
        feature_bits: 16 stores dense features as bfloat16, unless a column cannot bear that.
            A prepared store keeps the width that it has.
        out: Write the store here instead of in the cache.
        trained: For a TU data set, a training store's encoding, to apply instead of fitting one.
    """
    _check_bits(feature_bits)
    root, cache, downloads = _folders(root, cache)
    out = out and out.expanduser().resolve()

    def check_room(outline: Outline, download: Path | None = None, fetched: int = 0) -> None:
        survey = estimate(outline, directed, feature_bits)
        require_room(source, survey, out or stores_folder(cache), download, fetched)

    with _reading(source):
        if source.lower().startswith(GENERATED_PREFIX):
            importer = _generated(source)
        elif source.lower() in planetoid.FOLDERS:
            importer = _planetoid(source.lower(), root, downloads)
        elif dataset := ogb_catalogue.DATASETS.get(source.lower()):
            folder = ogb_folders.find(dataset, root, downloads) or ogb_folders.download(
                dataset, root, downloads, partial(check_room, ogb.outline(dataset, None))
            )
            importer = _ogb(dataset, folder)
        elif name := tu.name_in(source):
            files = tu.find(name, root) or tu.find(name, downloads) or tu.download(name, downloads)
            importer = _tu(files, trained)
        elif is_store(path := Path(source).expanduser()):
            return _prepared(path, directed, out)
        elif source and (files := tu.files_in(path)):
            importer = _tu(files, trained)
        else:
            importer = _path(source, path)

    def read() -> RawGraph:
        # Under the builder's lock, so a killed or a running build's files are not in the count.
        if importer.outline:
            check_room(importer.outline())
        return importer.read()

    return open_or_build(source, replace(importer, read=read), out, cache, directed, feature_bits)


def open_or_build(
    source: str,
    importer: Importer,
    out: Path | None,
    cache: Path | None,
    directed: bool,
    feature_bits: int,
) -> Graph:
    """The importer's store, in `out` or else in the cache. A current one is not built again."""
    _check_bits(feature_bits)
    origin = importer.origin(directed, feature_bits)
    cached = importer.cached_store(cache, origin)
    target = Path(out).expanduser().resolve() if out else cached
    if has_origin(target, origin):
        return open_store(target)

    from gmnn_scale.graph.builder import build_once

    logger.info("Preparing %s in %s", source, target)
    return build_once(
        importer.read, target, directed=directed, origin=origin, feature_bits=feature_bits
    )


def survey_source(
    source: str,
    *,
    root: Path | None = None,
    cache: Path | None = None,
    directed: bool = False,
    feature_bits: int = 32,
    split: int | None = 0,
) -> Survey:
    """The sizes of the store that `open_source` gives, and what preparing it will take.

    For OGB's and generated graphs, nothing is downloaded or written. Others are prepared.
    """
    _check_bits(feature_bits)
    root, cache, downloads = _folders(root, cache)
    with _reading(source):
        importer = None
        if source.lower().startswith(GENERATED_PREFIX):
            importer = _generated(source)
        elif dataset := ogb_catalogue.DATASETS.get(source.lower()):
            if (folder := ogb_folders.find(dataset, root, downloads)) is None:
                check_split(split or 0, 1)
                return estimate(ogb.outline(dataset, None), directed, feature_bits)
            importer = _ogb(dataset, folder)
    if importer and importer.outline:
        origin = importer.origin(directed, feature_bits)
        if not has_origin(importer.cached_store(cache, origin), origin):
            check_split(split or 0, 1)
            return estimate(importer.outline(), directed, feature_bits)
    graph = open_source(
        source, root=root, cache=cache, directed=directed, feature_bits=feature_bits
    )
    return measure(graph, split)


def is_name(source: str) -> bool:
    """Whether `source` names a graph. A name wins over a folder that happens to be called so."""
    name = source.lower()
    is_listed = name in planetoid.FOLDERS | ogb_catalogue.DATASETS
    return is_listed or name.startswith(GENERATED_PREFIX) or bool(tu.name_in(source))


def stores_folder(cache: Path | None) -> Path:
    return _folders(None, cache)[1] / "stores"


def _check_bits(feature_bits: int) -> None:
    if feature_bits not in (16, 32):
        raise UserError(f"Features cannot be stored in {feature_bits} bits. Choose 16 or 32.")


def _folders(root: Path | None, cache: Path | None) -> tuple[Path, Path, Path]:
    """The root, the cache, and the cache's folder of downloads."""
    cache = Path(cache or user_cache_path("gmnn-scale")).expanduser()
    downloads = cache / "downloads"
    return (root or downloads).expanduser(), cache, downloads


@contextmanager
def _reading(source: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UserError(f"Cannot read {source}: {error}. Check the path and its owner.") from error


def _prepared(path: Path, directed: bool, out: Path | None) -> Graph:
    graph = open_store(path.resolve())
    if out is not None and out != graph.path:
        raise UserError(f"{path} is already a prepared store. Use it as it is, or copy the folder.")
    if directed and not graph.directed:
        raise UserError(
            f"The store {path} has symmetric edges, so their directions are lost. "
            "Prepare it again from its source as a directed graph."
        )
    return graph


def _generated(source: str) -> Importer:
    recipe = recipes.parse(source[len(GENERATED_PREFIX) :])
    # The graph also changes with the generator's code and with numpy's random streams.
    stamp = (recipe, Path(generated.__file__).read_bytes(), np.__version__)
    return Importer("generated", stamp, lambda: generated.read(recipe), lambda: outline_of(recipe))


def _ogb(dataset: ogb_catalogue.Dataset, folder: Path) -> Importer:
    stamp = file_stamp(folder / name for name in dataset.files)
    read, outline = partial(ogb.read, dataset, folder), partial(ogb.outline, dataset, folder)
    return Importer(dataset.name, stamp, read, outline)


def _planetoid(name: str, root: Path, downloads: Path) -> Importer:
    folder = planetoid.find(name, root)
    if folder is None and (archive := root / f"{name}.npz").is_file():
        return _npz(archive)
    raw = folder or planetoid.find(name, downloads) or planetoid.download(name, root, downloads)
    return Importer(name, file_stamp(planetoid.files(name, raw)), lambda: planetoid.read(name, raw))


def _tu(files: tu.Files, trained: dict | None) -> Importer:
    stamp = file_stamp(files.values()), trained
    return Importer("tu", stamp, partial(tu.read, files, trained))


def _npz(file: Path) -> Importer:
    return Importer(file.stem, file_stamp([file]), lambda: npz.read(file))


def _path(source: str, path: Path) -> Importer:
    if path.is_file() and path.suffix.lower() == ".npz":
        return _npz(path)
    if source and path.is_dir() and any(file.exists() for file in text.files(path)):
        text.check_complete(path)
        return Importer(path.resolve().name, file_stamp(text.files(path)), lambda: text.read(path))
    ogb_catalogue.refuse_if_unsupported(source)
    found = "is not a graph in a known format" if path.exists() else "does not exist"
    raise UserError(
        f"The source '{source}' {found}. Give a prepared store, an .npz file, a folder in the "
        f"GMNN text format (net.txt, feature.txt, ...), or a name: {', '.join(planetoid.FOLDERS)}, "
        f"{ogb_catalogue.NAMES}, TU/NAME, "
        f"{', '.join(GENERATED_PREFIX + name for name in recipes.RECIPES)}. "
        "`prepare --edges` makes a store of tables."
    )


def file_stamp(files: Iterable[Path]) -> list[tuple[str, int, int, int]]:
    """Unlike the modification time, the change time cannot be set back after an edit."""
    statuses = {str(file.resolve()): file.stat() for file in files}
    return [(name, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for name, s in statuses.items()]
