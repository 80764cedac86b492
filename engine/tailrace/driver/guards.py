"""A guard for each of a query's destinations, kept in step with its commits."""

from collections.abc import Iterable

from tailrace.checkpoint.records import Commit, StagedFile
from tailrace.connectors.files import staging
from tailrace.connectors.files.markers import GuardedFolder
from tailrace.connectors.guard import Guard, WriterIdentity
from tailrace.connectors.registry import connector_of
from tailrace.dataflow.messages import Job


class Guards:
    def __init__(self, job: Job, identity: WriterIdentity | None) -> None:
        """Without an identity, nothing is guarded."""
        self._job, self._identity = job, identity
        sinks = (each.spec.files for each in job.destinations.values())
        self._sink_urls = [job.storage.resolve(files.path) for files in sinks if files]
        self.of_sinks = {
            name: Guard(place, identity)
            for name, each in job.destinations.items()
            if identity and (place := connector_of(each).place(each))
        }
        self._folders: dict[str, GuardedFolder] = {}

    def recover(self, last: Commit, *, is_published: bool) -> None:
        """Folders are checked here, and other sinks check themselves."""
        self.follow(last, is_published=is_published)
        for name, guard in self.of_sinks.items():
            if connector_of(self._job.destinations[name]).republishes:
                guard.follow(last, is_published=False)
                if is_published and not self.may_republish(name):
                    guard.follow(last, is_published=True)
        for folder in self._folders.values():
            folder.recover(last.batch)
        self._add(self._sink_urls)
        self._add([] if is_published else {file.url for file in last.staged})

    def may_republish(self, name: str) -> bool:
        """Whether lost rows can be written again safely. If the sink has no marker at all, it may
        still hold the rows, which is harmless only in complete mode."""
        guard, is_complete = self.of_sinks[name], self._job.query.spec.output_mode == "complete"
        return bool(guard.unpublished and (guard.last_batch or is_complete))

    def prepare_folders(self, staged: Iterable[StagedFile]) -> None:
        urls = {file.url for file in staged}
        self._add(urls)  # A DStream's folders are known only from its files.
        for url in urls & self._folders.keys():
            self._folders[url].prepare()

    def follow(self, commit: Commit, *, is_published: bool) -> None:
        self._last, self._is_published = commit, is_published
        for guard in (*self.of_sinks.values(), *(each.guard for each in self._folders.values())):
            guard.follow(commit, is_published=is_published)

    def with_receipts(self, commit: Commit) -> Commit:
        urls, receipts = {file.url for file in commit.staged}, dict(self._last.receipts)
        guards = {guard: name in commit.deliveries for name, guard in self.of_sinks.items()}
        guards |= {folder.guard: url in urls for url, folder in self._folders.items()}
        for guard, has_output in guards.items():
            receipts[guard.place] = guard.receipt(commit.batch, has_output=has_output)
        return commit.model_copy(update={"receipts": receipts})

    def claim_folders(self, staged: Iterable[StagedFile]) -> None:
        """Claims them in sorted order, so that if two copies of a query race, one wins them all."""
        for url, file in sorted({file.url: file for file in staged}.items()):
            if folder := self._folders.get(url):
                folder.claim(file)

    def tidy_folders(self, published_batch: int) -> None:
        for folder in list(self._folders.values()):
            folder.tidy()
        for url in set(self._sink_urls) - self._folders.keys():
            staging.discard_staged(self._job.storage.open(url), self._job.query_id, published_batch)

    def _add(self, urls: Iterable[str]) -> None:
        for url in urls:
            # A folder inside the checkpoint needs no guard, as it is restored and copied with it.
            is_apart = not url.startswith(f"{self._job.checkpoint}/")
            if self._identity and is_apart and url not in self._folders:
                guard = Guard(f"the folder {url}", self._identity)
                guard.follow(self._last, is_published=self._is_published)
                store, is_sink = self._job.storage.open(url), url in self._sink_urls
                folder = GuardedFolder(store, guard, has_named_files=is_sink)
                folder.recover(self._last.batch)
                self._folders[url] = folder
