"""Paths in Hadoop's spellings: `/x`, `file:/x`, `file:///x`, `s3a://bucket/x` and so on."""

import re

AZURE_FORM = "abfss://container@account.dfs.core.windows.net/path"
AZURE_CONTAINER = "^(abfss?|wasbs?)://[A-Za-z0-9$_-]+@"
"""It looks like a user name, but is none."""
AZURE_ROOT = (
    AZURE_CONTAINER + "([a-z0-9-]+)[.](dfs|blob)[.]"
    "(core[.](windows[.]net|chinacloudapi[.]cn|usgovcloudapi[.]net)|fabric[.]microsoft[.]com)(/|$)"
)
"""Only Azure's own hosts, since a token goes to whichever host a path names."""

_FORMS = (
    f"a local path, s3://bucket/prefix, gs://bucket/prefix, {AZURE_FORM} or hdfs://host:port/path"
)
_SPELLINGS = {"s3a": "s3", "s3n": "s3", "abfs": "abfss", "wasb": "abfss", "wasbs": "abfss"}
# A colon in a name, as in `run:1/x`, makes no scheme.
_SCHEME = re.compile(r"(file|s3[an]?|hdfs):|([a-z][\w+.:-]*?):[/\\]|(.*?)://", re.I | re.S)


def scheme_of(path: str) -> str:
    """`s3` or `abfss` for all of their spellings, and `file` if there is none."""
    found = _SCHEME.match(path)
    scheme = found[found.lastindex or 0].lower() if found else "file"
    return _SPELLINGS.get(scheme, scheme)


def is_remote(path: str) -> bool:
    """Whether it is the same place from every machine."""
    return scheme_of(path) in ("s3", "abfss", "gs", "hdfs")


def plain_path(path: str) -> str:
    """A local path with no scheme, or a URL in the spelling of `scheme_of`. Raises ValueError."""
    if not path.strip() or "\0" in path:
        raise ValueError(f"must be {_FORMS}.")
    if not _SCHEME.match(path):
        return path
    scheme, rest = scheme_of(path), path.partition(":")[2]
    match scheme:
        case "file" if local := re.fullmatch(r"(?://(?:localhost)?(?=/)|(?!//))(/.*)", rest, re.S):
            return "/" + local[1].lstrip("/")
        case "file":
            raise ValueError("must be file:///folder, with three slashes, or have no file: at all.")
        case "s3" | "gs" if re.match(r"//[^/]", rest):
            return f"{scheme}:{rest}"
        case "s3" | "gs":
            raise ValueError(f"must name its bucket, as {scheme}://bucket/prefix does.")
        case "abfss" if root := re.match(AZURE_ROOT, url := f"abfss:{rest}", re.I):
            container, _, host = root[0].partition("@")
            return f"{container}@{host.lower().replace('.blob.', '.dfs.')}{url[root.end() :]}"
        case "abfss":
            raise ValueError(f"must name its container and account, as {AZURE_FORM} does.")
        case "hdfs" if re.match(r"//[\w.\[\]:-]+(/|$)", rest):
            return f"hdfs:{rest}"
        case "hdfs":
            raise ValueError(
                "must name its NameNode or name service, as hdfs://host:8020/path does."
            )
    raise ValueError(f"{scheme}:// is not supported. Use {_FORMS}.")
