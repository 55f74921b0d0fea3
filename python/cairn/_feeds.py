"""The loaders that one sidecar has open."""

import functools
import weakref
from collections.abc import Mapping

from ._feed import Feed, Plan
from ._feed_delegated import DelegatedFeed
from ._feed_iterable import IterableFeed
from ._samples import WHOLE_BATCH
from ._seeding import OwnGenerators
from ._sidecar import Sidecar
from ._signals import Signals
from ._values import Json


class Feeds:
    """The loaders of one sidecar."""

    def __init__(self, sidecar: Sidecar, signals: Signals) -> None:
        self._sidecar, self._signals = sidecar, signals
        # The feed whose wait for data a signal may cut short. Several ranks have to take the step first.
        self.interruptible: Feed | None = None
        self._by_loader: weakref.WeakKeyDictionary[object, Feed] = weakref.WeakKeyDictionary()
        self._by_number: dict[int, Feed] = {}
        self._count = 0
        sidecar.callbacks["load"] = sidecar.callbacks["chunk"] = self._answer
        sidecar.on_close.callback(self._close)

    def open(self, loader: object, plan: Plan, place: Mapping[str, int]) -> Feed:
        """Returns a loader's feed, which lasts until the next one is opened after that loader is gone."""
        if loader in self._by_loader:
            return self._by_loader[loader]
        for feed in set(self._by_number.values()) - set(self._by_loader.values()):
            self._by_number.pop(feed.number).close()
            self._sidecar.call("close loader", feed.number)
        if plan.iterable is not None:
            kind: type[Feed] = IterableFeed
        elif plan.samples._kind in WHOLE_BATCH and not plan.transform and not plan.collate:
            kind = Feed
        else:
            kind = DelegatedFeed
        self._count += 1
        self._by_loader[loader] = self._by_number[self._count] = feed = kind(self._sidecar, self._signals, plan, self._count, place)
        return feed

    def _close(self) -> None:
        for feed in self._by_number.values():
            feed.close()

    def _answer(self, args: Json) -> Json:
        feed = self._by_number[args["loader"]]
        with OwnGenerators():
            answer = functools.partial(feed.answer, args)
            return self._signals.interruptibly(answer) if feed is self.interruptible else answer()
