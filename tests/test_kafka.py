"""kafka:// against a real broker, which all these tests share."""

import signal
import time
from pathlib import Path

import pytest
from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

from messages import example, public, py, signer_of
from program import Service, need, refusal, sigcast, sign, tool, verify, wait_until
from scripts import brokers
from scripts.brokers import NatsClient, Received

pytestmark = pytest.mark.xdist_group("kafka")

PARTITIONS = 3


@pytest.fixture(scope="module")
def kafka(tmp_path_factory):
    need("java")
    if not brokers.KAFKA.exists():
        pytest.skip("scripts/install-kafka has not been run")
    place, secure = tmp_path_factory.mktemp("kafka"), brokers.free_port()
    tool(
        "openssl req -x509 -newkey rsa:2048 -nodes -keyout t.key -out t.crt -subj /CN=localhost"
        " -addext subjectAltName=IP:127.0.0.1",
        cwd=place,
    )
    (place / "t.pem").write_text((place / "t.key").read_text() + (place / "t.crt").read_text())
    login = 'org.apache.kafka.common.security.plain.PlainLoginModule required user_me="hunter2";'
    settings = f"""
        ssl.keystore.type=PEM
        ssl.keystore.location={place}/t.pem
        sasl.enabled.mechanisms=PLAIN
        listener.name.sasl_ssl.plain.sasl.jaas.config={login}
    """
    with brokers.kafka(place / "server", f"SASL_SSL://127.0.0.1:{secure}", settings) as server:
        server.url, server.secure, server.ca = f"kafka://{server.address}", secure, place / "t.crt"
        server.client = {"bootstrap.servers": server.address, "log_level": 0}
        yield server


def add_topics(kafka, *names, **config):
    admin = AdminClient(kafka.client)
    for made in admin.create_topics(
        [NewTopic(it, PARTITIONS, config=config) for it in names]
    ).values():
        made.result()


def stored(kafka, topic):
    """Each partition's records in turn, as a consumer that knows nothing of sigcast reads them."""
    consumer = Consumer({**kafka.client, "group.id": "-", "enable.partition.eof": True})
    consumer.assign([TopicPartition(topic, at, 0) for at in range(PARTITIONS)])
    records, ended = [], set()
    while len(ended) < PARTITIONS:
        it = consumer.poll(60)
        if not it.error():
            records.append(
                Received(topic, it.value(), it.headers() or [], it.key(), it.partition())
            )
        elif it.error().name() == "_PARTITION_EOF":
            ended.add(it.partition())
    consumer.close()
    return sorted(records, key=lambda record: record.partition)


def drain(command, count, status=0):
    """Runs a relay until it has received so many records."""
    service = Service(f"{command} --metrics 0")
    wait_until(lambda: service.scrape()["sigcast_received_total"] >= count, 90)
    return service.stop(status)


def test_a_bridge_keeps_keys_headers_tombstones_and_each_partition_s_order(kafka):
    add_topics(kafka, "raw.a", "signed.a", "ok.a")
    producer = Producer({**kafka.client, "compression.type": "zstd"})
    for n in range(3000):
        value, key = [b"%d" % n, b"", None][n % 5 % 3], [b"%d" % (n % 11), b"", None][n % 7 % 3]
        headers = [("kind", b"\xff%d" % n), ("none", None), ("kind", b"")]
        producer.produce("raw.a", value, key, partition=n % PARTITIONS, headers=headers)
    producer.flush()
    drain(f"sign --key k.key --header kind {kafka.url}/raw.*?group=s {kafka.url}/signed.*", 3000)
    verifying = f"verify --key k.pub --header kind {kafka.url}/signed.a?group=v {kafka.url}/ok.a"
    assert drain(verifying, 3000)["delivered"] == 3000
    verifier = py.MessageVerifier([public("k")])
    for before, signed, after in zip(
        *(stored(kafka, f"{it}.a") for it in ("raw", "signed", "ok")), strict=True
    ):
        for copy in (signed, after):
            assert (copy.payload, copy.key, copy.partition) == (
                before.payload,
                before.key,
                before.partition,
            )
            assert copy.headers[:3] == before.headers
        proof, covered = signed.header("Sigcast-Proof"), signed.headers[0:3:2]
        [verdict] = verifier.verify([("signed.a", signed.payload, proof, signed.key, covered)])
        assert verdict.id.hex().encode() == after.header("Sigcast-Id") and len(proof) <= 360
    consumer = Consumer({**kafka.client, "group.id": "v"})
    places = consumer.committed([TopicPartition("signed.a", at) for at in range(PARTITIONS)])
    assert [place.offset for place in places] == [1000] * PARTITIONS


def test_bad_records_are_dead_letters_and_block_no_partition(kafka):
    add_topics(kafka, "b", "b-dead")
    add_topics(kafka, "b-ok", **{"max.message.bytes": 5000})
    batch = [("b", b"first", b"k"), ("b", bytes(9000), b"k"), ("b", b"last", b"k")]
    proofs, producer = signer_of("k").sign(batch), Producer(kafka.client)
    good = ("Sigcast-Proof", proofs[0])
    for value, key, headers in [
        (b"first", b"k", []),
        (b"first", b"k", [good, good]),
        (b"first", b"k", [(good[0], good[1] + bytes(500_000))]),
        (b"first", b"other", [good]),
        (None, b"k", [good]),
        (b"first", b"k", [(b"\xff", b""), good]),
        (b"first", b"k", [good]),
        *(
            (value, key, [(good[0], proof)])
            for (_, value, key), proof in zip(batch[1:], proofs[1:], strict=True)
        ),
    ]:
        producer.produce("b", value, key, partition=0, headers=headers)
    producer.flush()
    letters = f"--dead-letter {kafka.url}/b-dead"
    report = drain(f"verify --key k.pub {kafka.url}/b?group=b {kafka.url}/b-ok {letters}", 9, 1)
    assert (report["duplicate"], report["dead_letters"]) == (1, 6)
    assert [record.payload for record in stored(kafka, "b-ok")] == [b"first", b"last"]
    reasons = b" ".join(record.header("Sigcast-Reason") for record in stored(kafka, "b-dead"))
    assert reasons == b"unsigned malformed malformed bad_signature bad_signature unfit"


def test_records_become_nats_messages(kafka):
    need("nats-server")
    add_topics(kafka, "n")
    producer = Producer(kafka.client)
    producer.produce(
        "n", None, b"key", headers=[("text", b"t"), ("evil", b"x\r\nNats-Rollup: all")]
    )
    producer.flush()
    with brokers.nats(Path("nats").resolve()) as server:
        client = NatsClient(server)
        client.add_stream("s")
        drain(f"sign --key k.key {kafka.url}/n 'nats://{server.address}/s.>'", 1)
        [message] = client.stored("s")
        names = {name for name, _ in message.headers}
        assert names == {"text", "Kafka-Key", "Sigcast-Proof", "Nats-Msg-Id"}
        assert verify(f"'nats://{server.address}/s.n?jetstream&idle=1s'")["delivered"] == 1


def test_a_login_under_tls_works_and_its_password_is_never_shown(kafka):
    add_topics(kafka, "t")
    Path("in.txt").write_text("one\ntwo\n")
    url = f"kafka://me:hunter2@127.0.0.1:{kafka.secure}/t?ca={kafka.ca}"
    assert sign(f"lines:in.txt {url}")["delivered"] == 2
    done = sigcast(f"verify --key k.pub '{url}&idle=1ms' lines:-")
    assert sorted(done.stdout.split()) == [b"one", b"two"]
    Path("settings").write_text("# A slip.\nsasl.pasword = hunter2\n")
    shown = [
        refusal(f"verify --key k.pub {url.replace('hunter2', 'hunter22')}"),
        refusal(f"sign --key k.key lines:in.txt {url.split('?')[0]}?tls"),
        refusal(f"verify --key k.pub '{url}&config=settings'"),
    ]
    for cause, message in zip(["uthentication", "certificate", "sasl.pasword"], shown, strict=True):
        assert cause in message
    assert "hunter2" not in done.stderr + "".join(shown)


def test_the_example_with_the_usual_client(kafka):
    add_topics(kafka, "orders")
    assert example("kafka", kafka) == ["delivered", "delivered", "unsigned"]


def test_three_verifiers_share_a_topic_while_one_and_then_the_broker_is_killed(kafka):
    add_topics(kafka, "c", "c-ok")
    sent, signer, producer = (
        [b"%d" % n for n in range(9000)],
        signer_of("k"),
        Producer(kafka.client),
    )
    command = f"verify --key k.pub {kafka.url}/c?group=c {kafka.url}/c-ok --metrics 0"
    verifiers = [Service(command) for _ in range(3)]

    def publish(payloads):
        for payload, proof in zip(
            payloads, signer.sign([("c", it) for it in payloads]), strict=True
        ):
            for value in (b"forged " + payload, payload):
                headers = [("Sigcast-Proof", proof)]
                producer.produce("c", value, partition=int(payload) % PARTITIONS, headers=headers)
        assert producer.flush(120) == 0

    def all_have_work():
        publish(sent[:30])
        time.sleep(0.2)
        return all(verifier.scrape()["sigcast_received_total"] for verifier in verifiers)

    wait_until(all_have_work, 60)
    verifiers[0].process.send_signal(signal.SIGSTOP)
    publish(sent[:3000])
    verifiers[0].kill()
    publish(sent[3000:6000])
    kafka.kill()
    kafka.start()
    publish(sent[6000:])
    wait_until(
        lambda: time.sleep(1) or len({it.payload for it in stored(kafka, "c-ok")}) >= 9000, 120
    )
    assert {record.payload for record in stored(kafka, "c-ok")} == set(sent)
    for verifier in verifiers[1:]:
        verifier.stop(status=1)
