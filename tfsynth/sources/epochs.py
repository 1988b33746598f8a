"""When the epoch of a Sequence ends."""

import threading


class Epochs:
    """The current epoch, which ends only when all its batches have been read.

    Keras calls ``on_epoch_end`` more often than an epoch ends: once after it has looked at the
    first two batches, and again around each validation.
    """

    def __init__(self, first: int, batches: int | None) -> None:
        """``batches`` is None if the epoch never changes."""
        self.current, self._batches = first, batches
        self._lock = threading.Lock()
        self._begun = self._ended_by_a_look = False
        self._forget()

    def note(self, batch: int) -> None:
        """Count a batch as read."""
        if self._batches is None:
            return
        with self._lock:
            self._latest = batch
            if batch >= self._first_unread:
                self._read_beyond.add(batch)
                while self._first_unread in self._read_beyond:
                    self._read_beyond.remove(self._first_unread)
                    self._first_unread += 1

    def begin(self) -> None:
        """Take back an end that only followed Keras' first look."""
        with self._lock:
            self.current -= self._ended_by_a_look
            self._begun, self._ended_by_a_look = True, False

    def end(self) -> None:
        """Move on if every batch was read."""
        with self._lock:
            complete = self._first_unread == self._batches
            self._ended_by_a_look = complete and not self._begun and self._latest < 2
            self._begun = False
            if complete:
                self.current += 1
                self._forget()

    def _forget(self) -> None:
        self._first_unread = self._latest = 0
        self._read_beyond: set[int] = set()
