"""Signs and verifies through MQTT 5, with paho-mqtt: with_mqtt.py NAME.key NAME.pub HOST:PORT"""

import sys
from base64 import b64encode
from pathlib import Path
from queue import Queue

import sigcast
from paho.mqtt.client import Client, MQTTMessage, MQTTv5
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

signer = sigcast.MessageSigner(sigcast.SecretKey.parse(Path(sys.argv[1]).read_bytes()))
verifier = sigcast.MessageVerifier([sigcast.PublicKey.parse(Path(sys.argv[2]).read_bytes())])
host, port = sys.argv[3].split(":")

inbox: Queue[MQTTMessage] = Queue()
client = Client(CallbackAPIVersion.VERSION2, protocol=MQTTv5)
client.on_message = lambda _client, _data, message: inbox.put(message)
client.connect(host, int(port))
client.subscribe("orders/+", qos=1)
client.loop_start()

batch = [("orders/eu", b"buy 5"), ("orders/us", b"sell 2")]
for (topic, payload), proof in zip(batch, signer.sign(batch), strict=True):
    properties = Properties(PacketTypes.PUBLISH)
    properties.UserProperty = ("Sigcast-Proof", b64encode(proof).decode())
    client.publish(topic, payload, qos=1, properties=properties)
client.publish("orders/eu", b"buy 5000", qos=1)

for _ in range(3):
    message = inbox.get(timeout=30)
    header = dict(getattr(message.properties, "UserProperty", [])).get("Sigcast-Proof")
    [verdict] = verifier.verify([(message.topic, message.payload, header)])
    print(verdict.outcome, message.topic, message.payload)
client.disconnect()
