"""Signs and verifies through NATS, with nats-py: with_nats.py NAME.key NAME.pub HOST:PORT"""

import asyncio
import sys
from base64 import b64encode
from pathlib import Path

import nats
import sigcast

key = sigcast.SecretKey.parse(Path(sys.argv[1]).read_bytes())
public_key = sigcast.PublicKey.parse(Path(sys.argv[2]).read_bytes())
batcher = sigcast.MessageBatcher(sigcast.MessageSigner(key))
verifier = sigcast.MessageVerifier([public_key])


async def main() -> None:
    client = await nats.connect(f"nats://{sys.argv[3]}")
    orders = await client.subscribe("orders.*")

    async def publish(subject: str, payload: bytes) -> None:
        proof = await batcher.sign(subject, payload)
        await client.publish(subject, payload, headers={"Sigcast-Proof": b64encode(proof).decode()})

    # Tasks that wait together share one signature.
    await asyncio.gather(publish("orders.eu", b"buy 5"), publish("orders.us", b"sell 2"))
    await client.publish("orders.eu", b"buy 5000")

    for _ in range(3):
        message = await orders.next_msg(timeout=30)
        proof = (message.headers or {}).get("Sigcast-Proof")
        [verdict] = verifier.verify([(message.subject, message.data, proof)])
        print(verdict.outcome, message.subject, message.data)
    await client.close()


asyncio.run(main())
