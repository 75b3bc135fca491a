"""Signs and verifies with confluent-kafka: with_kafka.py NAME.key NAME.pub HOST:PORT"""

import sys
from pathlib import Path

import sigcast
from confluent_kafka import Consumer, Producer

signer = sigcast.MessageSigner(sigcast.SecretKey.parse(Path(sys.argv[1]).read_bytes()))
verifier = sigcast.MessageVerifier([sigcast.PublicKey.parse(Path(sys.argv[2]).read_bytes())])
servers = {"bootstrap.servers": sys.argv[3]}

producer = Producer(servers)
batch = [("orders", b"buy 5", b"account-7"), ("orders", b"sell 2", b"account-7")]
for (topic, value, key), proof in zip(batch, signer.sign(batch), strict=True):
    producer.produce(topic, value, key, headers=[("Sigcast-Proof", proof)])
producer.produce("orders", b"buy 5000", b"account-7")
producer.flush()

consumer = Consumer({**servers, "group.id": "example", "auto.offset.reset": "earliest"})
consumer.subscribe(["orders"])
for record in consumer.consume(3, timeout=60):
    header = dict(record.headers() or []).get("Sigcast-Proof")
    [verdict] = verifier.verify([(record.topic() or "", record.value(), header, record.key())])
    print(verdict.outcome, record.topic(), record.value())
consumer.close()
