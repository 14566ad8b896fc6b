"""Settles a transaction whose outcome is unknown. A read cannot, because the write may still land."""

import asyncio
from collections.abc import Sequence

from tickwell.model.errors import Unavailable
from tickwell.store.base import Compacted, Delete, Item, Put, Store

_SETTLE_SECONDS = 10


async def settle(
    store: Store, expect: dict[str, int], ops: Sequence[Put | Delete], mark: Put
) -> tuple[int, dict[str, Item]]:
    """Sends a transaction until its fate is known: its revision, or 0 and the compared keys as they are.

    `mark` is one of `ops`. Its key is among those compared, and no other transaction writes its value.
    """
    deadline = asyncio.get_running_loop().time() + _SETTLE_SECONDS
    resent = False
    while True:
        try:
            outcome = await store.txn(expect, ops)
            if outcome.succeeded:
                return outcome.revision, {}
            item = outcome.current.get(mark.key)
            # Others may have written since an earlier copy landed, so look back to the revision compared.
            while resent and item is not None and item.revision > expect[mark.key]:
                if item.value == mark.value:
                    return item.revision, {}
                item = next(iter((await store.range(mark.key, revision=item.revision - 1)).items), None)
            return 0, outcome.current
        except (Unavailable, Compacted) as error:
            if asyncio.get_running_loop().time() >= deadline:
                raise Unavailable(
                    f"the write may or may not have taken effect, so repeat it: {error}",
                    reason="STORE_UNAVAILABLE",
                ) from error
            resent = True
            await asyncio.sleep(0.1)
