"""One signature for all the tasks that wait."""

from __future__ import annotations

import asyncio
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from typing_extensions import Buffer

    from sigcast._sigcast import MessageSigner, _Headers, _Unsigned


class MessageBatcher:
    """Signs for the tasks of one event loop. All that ask in one turn of it share a signature.

    No message waits for a timer. The signing is done in the loop, since it takes less time than
    waking the tasks does.
    """

    def __init__(self, signer: MessageSigner) -> None:
        self._signer = signer
        self._waiting: list[tuple[_Unsigned, asyncio.Future[bytes]]] = []

    async def sign(
        self,
        topic: str,
        payload: Buffer | None,
        key: Buffer | str | None = None,
        headers: _Headers | None = None,
    ) -> bytes:
        """The message's proof. Tasks go on in the order in which they asked."""
        loop = asyncio.get_running_loop()
        if self._waiting and self._waiting[0][1].get_loop() is not loop:
            if not self._waiting[0][1].get_loop().is_closed():
                raise RuntimeError("a MessageBatcher serves one event loop")
            self._waiting = []
        if not self._waiting:
            loop.call_soon(self._sign_waiting)
        proof: asyncio.Future[bytes] = loop.create_future()
        self._waiting.append(((topic, payload, key, headers), proof))
        return await proof

    def _sign_waiting(self) -> None:
        waiting, self._waiting = self._waiting, []
        self._sign([one for one in waiting if not one[1].cancelled()])

    def _sign(self, batch: list[tuple[_Unsigned, asyncio.Future[bytes]]]) -> None:
        try:
            proofs = self._signer.sign([message for message, _ in batch])
        except Exception as error:
            if len(batch) == 1:
                batch[0][1].set_exception(error)
            elif batch:
                # One task's mistake must not fail the others.
                self._sign(batch[: len(batch) // 2])
                self._sign(batch[len(batch) // 2 :])
        else:
            for (_, waiter), proof in zip(batch, proofs, strict=True):
                waiter.set_result(proof)
