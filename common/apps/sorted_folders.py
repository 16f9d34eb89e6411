"""Photographs into a folder for each class, and XMP sidecars. No original is ever touched."""

import contextlib
import itertools
import os
import re
import shutil
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from pathlib import Path
from xml.sax.saxutils import escape

from common.apps.changes import Changes
from common.data.class_names import NO_CLASS, normalise
from common.errors import UserError
from common.files import file_digest, read_json, write_json
from common.inputs.photographs import NOT_PHOTOGRAPHS, PLACED, shared_start

Classified = Sequence[tuple[Path, str]]
NAME_BYTES = 150
RESERVED_ON_WINDOWS = r"(?i)(con|prn|aux|nul|com\d|lpt\d)(\.|$)"
ASIDE = "set aside"
HAD_XMP = "Photographs that had an XMP sidecar keep it unchanged"
XMP = """<x:xmpmeta xmlns:x="adobe:ns:meta/">
 <rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
  <rdf:Description rdf:about="" xmlns:dc="http://purl.org/dc/elements/1.1/">
   <dc:subject><rdf:Bag><rdf:li>{}</rdf:li></rdf:Bag></dc:subject>
  </rdf:Description>
 </rdf:RDF>
</x:xmpmeta>
"""


def _safe(name: str) -> str:
    """One visible part of a path, on any system."""
    name = re.sub(r'[\x00-\x1f/\\:*?"<>|]', "_", name).encode()[:NAME_BYTES].decode(errors="ignore")
    name = name.strip(". ") or "_"
    return "_" + name if re.match(RESERVED_ON_WINDOWS, name) else name


def _numbered(stem: Path) -> Iterable[str]:
    return (f"{stem}{f' ({n})' * (n > 1)}" for n in itertools.count(1))


def set_aside(changes: Changes, path: Path, name: Path) -> Path:
    stems = _numbered(changes.folder / ASIDE / name.with_suffix(""))
    target = next(Path(e + name.suffix) for e in stems if not os.path.lexists(e + name.suffix))
    changes.move(path, target)
    return target


def _stamp(path: Path) -> tuple[int, ...]:
    with contextlib.suppress(OSError):
        return (status := path.stat()).st_size, status.st_mtime_ns
    return ()


def _counted(what: str, paths: Sequence[Path]) -> list[str]:
    return [f"{what} ({len(paths):,}), such as {paths[0]}."] if paths else []


def require_apart(folder: Path, photographs: Iterable[Path]) -> None:
    if folder.exists() and not folder.is_dir():
        raise UserError(f"{folder} is a file: name a folder to sort into")
    real = folder.resolve()
    if any(parent.resolve().is_relative_to(real) for parent in {p.parent for p in photographs}):
        raise UserError(f"{folder} holds some of the photographs themselves: sort into another")


def _sidecars(classified: Classified) -> Callable[[Path], list[str]]:
    """What follows a photograph's stem in its sidecars' names, as in a.xmp and a.jpg.json."""
    endings = defaultdict(list)
    for parent in {path.parent for path, _ in classified}:
        for path in parent.glob("*.*"):
            if path.suffix.lower() in NOT_PHOTOGRAPHS and path.is_file():
                endings[path.with_suffix("")].append(path.suffix)
    return lambda path: sorted(
        {*endings[path.with_suffix("")], *(path.suffix + each for each in endings[path])}
    )


def _has_xmp(endings: Iterable[str]) -> bool:
    return any(each.lower().endswith(".xmp") for each in endings)


def write_sidecars(classified: Classified) -> list[str]:
    """Beside each photograph that has a class and no XMP sidecar. Returns what to tell the user."""
    sidecars = _sidecars(classified)
    for path, name in classified:
        if name not in ("", NO_CLASS) and not _has_xmp(sidecars(path)):
            with open(f"{path}.xmp", "x", encoding="utf-8") as file:
                file.write(XMP.format(escape(name)))
    having = [path for path, _ in classified if _has_xmp(sidecars(path))]
    return _counted(HAD_XMP, having)


def _survey(folder: Path, sources: Sequence[Path]) -> dict[str, list[Path]]:
    """The folder's files by kind. A spare one is as it was placed, and is not the only copy."""
    placed = read_json(folder / PLACED) if (folder / PLACED).exists() else {}
    missing = {(*its[1],) for name, its in placed.items() if not os.path.lexists(folder / name)}
    by_size, kinds = defaultdict(list), defaultdict(list)
    for source in sources if placed else ():
        by_size[_stamp(source)[:1]].append(source)
    digests = cache(lambda size: {*map(file_digest, by_size[size])})

    def is_spare(copy: Path, source: str, first: list[int]) -> bool:
        if (stamp := _stamp(copy)) != tuple(first):
            return False
        # The pile may have been moved. An XMP sidecar of ours has no source.
        return (
            not source or _stamp(Path(source)) == stamp or file_digest(copy) in digests(stamp[:1])
        )

    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if name[0] != "." and name != ASIDE]
        # A link in place of a folder would lead out of this one, so its name is taken too.
        links = [name for name in folders if os.path.islink(Path(parent, name))]
        for path in (Path(parent, name) for name in files + links if name[0] != "."):
            entry, stamp = placed.get(path.relative_to(folder).as_posix()), _stamp(path)
            if not entry:
                kinds["moved" if stamp in missing else "other"].append(path)
            else:
                can_go = path.is_symlink() or is_spare(path, *entry)
                kinds["spare" if can_go else "kept"].append(path)
    return kinds


def sort_into(
    changes: Changes,
    folder: Path,
    classified: Classified,
    piles: Sequence[Path],
    link: bool = False,
    xmp: bool = False,
) -> list[str]:
    """Replaces an earlier sorting, keeping subfolders of `piles`. Returns what to tell the user."""
    tops = [each.absolute() if each.is_dir() else each.absolute().parent for each in piles]
    depth, sidecars = len(shared_start(top.parts for top in tops)), _sidecars(classified)
    endings = {path: [path.suffix, *sidecars(path)] for path, _ in classified}
    kinds = _survey(folder, [p.with_name(p.stem + e) for p, its in endings.items() for e in its])
    taken = {normalise(str(e)) for e in (*kinds["other"], *kinds["kept"], folder / ASIDE)}
    placed, before = dict[str, tuple](), {path: _stamp(path) for path in kinds["spare"]}

    def claim(stem: Path, *endings: str) -> str:
        """Letter case does not count, because many file systems ignore it."""
        free = next(n for n in _numbered(stem) if not taken & {normalise(n + e) for e in endings})
        taken.update(normalise(free + each) for each in endings)
        return free

    @cache
    def place(*parts: str) -> Path:
        return Path(claim(place(*parts[:-1]) / _safe(parts[-1]), "")) if parts else folder

    def new(target: str, source: Path | None, text: str = "") -> None:
        staged = changes.new(Path(target))
        if not source:
            staged.write_text(text, encoding="utf-8")
        elif link:
            staged.symlink_to(source)
        else:
            shutil.copyfile(source, staged)
            os.utime(staged, ns=(source.stat().st_atime_ns, source.stat().st_mtime_ns))
        placed[Path(target).relative_to(folder).as_posix()] = str(source or ""), _stamp(staged)

    for path, name in sorted(classified, key=lambda each: each[1]):
        parent, own = place(name or NO_CLASS, *path.absolute().parts[depth:-1]), endings[path]
        is_tagged = xmp and name not in ("", NO_CLASS) and not _has_xmp(own)
        stem = claim(parent / _safe(path.stem), *own, *[f"{path.suffix}.xmp"] * is_tagged)
        for ending in own:
            new(stem + ending, path.with_name(path.stem + ending).resolve())
        if is_tagged:
            new(f"{stem}{path.suffix}.xmp", None, XMP.format(escape(name)))
    write_json(changes.new(folder / PLACED), placed, compact=True)
    # Copying may have taken long enough for a spare copy to be edited.
    for path in (folder / PLACED, *(e for e, stamp in before.items() if _stamp(e) == stamp)):
        changes.move(path)
    aside = [set_aside(changes, path, path.relative_to(folder)) for path in kinds["moved"]]
    having = [path for path, own in endings.items() if xmp and _has_xmp(own)]
    return [
        *_counted("Copies that you had moved are set aside", aside),
        *_counted("Copies that were edited, or whose originals are gone, stay", kinds["kept"]),
        *_counted("Other files in the folders are left alone", kinds["other"]),
        *_counted(HAD_XMP, having),
    ]
