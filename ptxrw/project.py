"""The project's bounds. Its files may come from a pull request, so what they name is followed only within it.

The ptxas wrapper reads this on every call, so it imports only `os`.
"""

import os

TRUSTED = "PTXRW_TRUSTED"  # more folders that count as the project's, listed as in PATH
HOW_TO_TRUST = f"list its folder in {TRUSTED} to allow that"

_REPOSITORY_MARKS = (".git", ".hg", ".jj", ".sl")


def folders_up_to_root(folder: str | os.PathLike[str]) -> list[str]:
    """A folder and those above it, as far as the root of its repository or else of the file system."""
    folders = [os.path.realpath(folder)]
    while not _is_repository(folders[-1]) and (parent := os.path.dirname(folders[-1])) != folders[-1]:
        folders.append(parent)
    return folders


def repository_of(folder: str | os.PathLike[str]) -> str | None:
    top = folders_up_to_root(folder)[-1]
    return top if _is_repository(top) else None


def project_of(folder: str | os.PathLike[str] = ".") -> str:
    """The repository that holds a folder, or else the folder itself."""
    return repository_of(folder) or os.path.realpath(folder)


def lies_in(path: str | os.PathLike[str], *folders: str) -> bool:
    """Whether a path, with its links followed, lies under one of the folders or under a trusted one."""
    return path_within(path, *folders) is not None


def path_within(path: str | os.PathLike[str], *folders: str) -> list[str] | None:
    """The names that lead to the file from the first folder that holds it.

    The root of the file system is nobody's project. A repository's own data is left out, as it holds credentials.
    """
    if "\0" in os.fspath(path):
        return None
    real = os.path.realpath(path)
    for folder in map(os.path.realpath, [*filter(None, os.environ.get(TRUSTED, "").split(os.pathsep)), *folders]):
        if (real + os.sep).startswith(folder + os.sep):
            names = real[len(folder) + 1 :].split(os.sep)
            return names if set(names).isdisjoint(_REPOSITORY_MARKS) else None
    return None


def suffix_of(path: str | os.PathLike[str]) -> str:
    """The suffix of the file that a path leads to. By it, ptxrw's own kinds of file are known outside the project."""
    return "" if "\0" in os.fspath(path) else os.path.splitext(os.path.realpath(path))[1]


def is_escaping_link(path: str | os.PathLike[str]) -> bool:
    """Whether this is a link that stands in the working folder's project and leads out of it."""
    if not os.path.islink(path):
        return False
    project, folder = project_of(), os.path.realpath(os.path.dirname(path))
    return (folder + os.sep).startswith(project + os.sep) and not lies_in(path, project)


def _is_repository(folder: str) -> bool:
    return any(os.path.lexists(os.path.join(folder, mark)) for mark in _REPOSITORY_MARKS)
