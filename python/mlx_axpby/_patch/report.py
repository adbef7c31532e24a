"""What `patch` returns."""

from collections import defaultdict
from dataclasses import dataclass


@dataclass(frozen=True)
class Entry:
    kind: str
    #: Of the layer, as `named_modules` gives it.
    path: str
    swapped: bool
    #: What changed, or why nothing did.
    note: str


@dataclass(frozen=True, repr=False)
class Report:
    entries: tuple[Entry, ...]

    @property
    def swapped(self) -> dict[str, list[str]]:
        """For each kind that was swapped, the paths of its layers."""
        paths = defaultdict(list)
        for kind, path in dict.fromkeys((e.kind, e.path) for e in self.entries if e.swapped):
            paths[kind].append(path)
        return dict(paths)

    @property
    def left(self) -> dict[str, str]:
        """For the path of each layer that a kind has left, the first reason."""
        reasons: dict[str, str] = {}
        for entry in self.entries:
            if not entry.swapped:
                reasons.setdefault(entry.path, entry.note)
        return reasons

    def __repr__(self) -> str:
        groups = defaultdict(list)
        for entry in self.entries:
            groups[entry.kind, not entry.swapped, entry.note].append(entry.path)
        lines = [
            f"  {kind}: {'left' if left else 'swapped'} {_count(paths)}: {note}"
            for (kind, left, note), paths in sorted(groups.items())
        ]
        return "\n".join(["mlx-axpby", *(lines or ["  no layer of a kind that can be swapped"])])


def _count(paths: list[str]) -> str:
    return f"{len(paths)} layers" if len(paths) > 1 else paths[0] or "the model"
