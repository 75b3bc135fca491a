"""The units under a real systemd, with the manual's own examples."""

import contextlib
import re
import socket
import time

import pytest

from program import ROOT, Tap, need, wait_until
from systemd import Systemd

pytestmark = pytest.mark.load

MANUAL = (ROOT / "docs/reference/operations.md").read_text()
SIGNER, VERIFIER = re.findall(r"```toml\n(.*?)```", MANUAL, re.S)[:2]
STREAM = '[[stream]]\nname = "s"\nfrom = "udp://127.0.0.1:{}"\nto = {}\n'
LOCAL_SIGNER = '[sign]\nkey = "{}"\n' + STREAM.format(5000, '"udp://127.0.0.1:5500"')
PLAYER = STREAM.format(5500, '"udp://127.0.0.1:6000"')


@pytest.fixture
def host():
    with contextlib.ExitStack() as stack:
        yield Systemd(stack)


def verifier_of(*keys):
    return "".join(f'[[verify.key]]\nfile = "{key}.pub"\n' for key in keys) + PLAYER


def add_interface(host, name, address):
    host.run(f"ip link add {name} up type veth peer {name}-far; ip link set {name}-far up")
    host.run(f"ip address add {address}/24 dev {name}")


class Flow:
    """Sends to a signer, and takes what its verifier delivers."""

    def __init__(self, host):
        with host.entered():
            self.source, self.player = socket.socket(type=socket.SOCK_DGRAM), Tap(port=6000)

    def carries(self, word):
        def has_arrived():
            self.source.sendto(word, ("127.0.0.1", 5000))
            time.sleep(0.05)
            return word in self.player.received

        wait_until(has_arrived)


def test_the_manual_s_signer_and_verifier_start_reload_and_restart(host):
    add_interface(host, "red", "10.1.0.1")
    add_interface(host, "blue", "10.2.0.1")
    host.run("ip route add 224.0.0.0/4 dev red; sigcast keygen studio; sigcast keygen studio-2027")
    host.write("news.toml", SIGNER)
    # Its dates are an example, and its files are those that the manual's table allows.
    timeless = re.sub(r"not_(before|after).*", "", VERIFIER)
    config = timeless.replace("[verify]", 'report = "report.json"\n[verify]\nstate = "floors.json"')
    host.write(
        "player.toml",
        config.replace('"udp://127.0.0.1:6000"', '["udp://127.0.0.1:6000", "news.pcap"]'),
    )
    host.run("systemctl start sigcast@news sigcast@player")
    flow = Flow(host)
    flow.carries(b"first")

    # The manual's rotation: name the new secret key, and reload.
    process = host.show("sigcast@news", "MainPID")
    host.write("news.toml", SIGNER.replace("studio.key", "studio-2027.key"))
    host.run("systemctl reload sigcast@news sigcast@player")
    flow.carries(b"second")
    host.write("news.toml", SIGNER.replace("node_bytes", "node_size"))
    assert host.fails("systemctl reload sigcast@news") and "node_size" in host.log("sigcast@news")
    flow.carries(b"third")
    assert host.show("sigcast@news", "MainPID") == process

    host.run("systemctl restart sigcast@player")
    assert all(key["delivered"] for key in host.report("sigcast@player")["keys"])
    flow.carries(b"fourth")
    host.run("systemctl stop sigcast@player")
    assert host.show("sigcast@player", "Result") == "success"
    host.run(
        "cd /var/lib/sigcast/player; test -s floors.json -a -s report.json; grep first news.pcap"
    )

    # The service has its own key, and no other.
    user = f"nsenter -t {process} -m -S {host.show('sigcast@news', 'UID')} -G 65534"
    assert host.fails(f"{user} cat /etc/sigcast/studio.key")
    host.run("systemctl stop sigcast@news; test ! -e /run/sigcast/news")


def test_a_signer_with_a_credential_reloads(host):
    host.run("sigcast keygen /root/k; cp /root/k.pub .")
    credential = "[Service]\nLoadCredential=key:/root/k.key\n"
    host.write("/etc/systemd/system/sigcast@s.service.d/override.conf", credential)
    host.write("s.toml", LOCAL_SIGNER.format("/run/credentials/sigcast@s.service/key"))
    host.write("v.toml", verifier_of("k"))
    host.run("systemctl daemon-reload; systemctl start sigcast@s sigcast@v")
    host.run("systemctl reload sigcast@s; systemctl reload sigcast@s")
    assert host.log("sigcast@s").count("reloaded; signing") == 2
    Flow(host).carries(b"after")


def test_a_forward_secure_key_evolves_and_is_rotated(host):
    keygen = "sigcast keygen --forward --period 200ms --lifetime 10min"
    host.run(f"{keygen} old")
    host.write("s.toml", LOCAL_SIGNER.format("old.key"))
    assert host.fails("systemctl start sigcast@s")
    assert "move it into /var/lib/sigcast/s" in host.log("sigcast@s")

    host.run(f"mv old.key /var/lib/sigcast/s/; {keygen} new")
    host.write("s.toml", LOCAL_SIGNER.format("/var/lib/sigcast/s/old.key"))
    host.write("v.toml", verifier_of("old", "new"))
    host.run("systemctl restart sigcast@s sigcast@v")
    flow = Flow(host)
    flow.carries(b"old")
    host.run("mv new.key /var/lib/sigcast/s/")
    host.write("s.toml", LOCAL_SIGNER.format("/var/lib/sigcast/s/new.key"))
    host.run("systemctl reload sigcast@s")
    flow.carries(b"new")
    stored = host.run("cksum /var/lib/sigcast/s/new.key")
    wait_until(lambda: host.run("cksum /var/lib/sigcast/s/new.key") != stored)
    host.run("systemctl stop sigcast@v")
    assert all(key["delivered"] for key in host.report("sigcast@v")["keys"])


def test_a_service_cannot_have_root_hand_it_another_file(host):
    host.run("sigcast keygen k; sigcast keygen /root/other; mkdir -p /var/lib/sigcast/s")
    host.run("cp k.key /var/lib/sigcast/s/")
    host.write("s.toml", LOCAL_SIGNER.format("/var/lib/sigcast/s/k.key"))
    host.run("systemctl start sigcast@s; ln -sf /root/other.key /var/lib/sigcast/s/k.key")
    assert host.fails("systemctl reload sigcast@s")
    assert host.run("stat -c %U /root/other.key") == "root\n"
    # Nor by a link of root's that leads through its directory.
    host.run("ln -s /var/lib/sigcast/s/k.key linked.key")
    host.write("s.toml", LOCAL_SIGNER.format("linked.key"))
    assert host.fails("systemctl reload sigcast@s")
    assert "only root can write its directories" in host.log("sigcast@s")
    host.run("ln -s /root /var/lib/sigcast/s/keys; ln -s /var/lib/sigcast/s/keys near")
    host.run("ln -s near/ far")
    host.write("s.toml", LOCAL_SIGNER.format("far/other.key"))
    assert host.fails("systemctl reload sigcast@s")
    # Who owns a key that root has placed does not matter.
    host.run("chown 1234 k.key")
    host.write("s.toml", LOCAL_SIGNER.format("k.key"))
    host.run("systemctl reload sigcast@s")


def test_a_job_on_a_file_runs_once_and_writes_where_a_link_leads(host):
    host.run("sigcast keygen k; echo one > in.txt; ln -s /var/lib/sigcast/s/linked.txt out.txt")
    stream = '[[stream]]\nname = "s"\nfrom = "lines:in.txt"\nto = "lines:out.txt"\n'
    host.write("s.toml", f'[sign]\nkey = "k.key"\n{stream}')
    host.run("systemctl start sigcast@s")
    wait_until(lambda: host.show("sigcast@s", "SubState") == "dead")
    host.run("sigcast verify --key k.pub --stream s lines:/var/lib/sigcast/s/linked.txt")


def test_a_receipt_server_takes_its_key_as_a_credential(host):
    host.run("sigcast keygen /root/k")
    credential = "[Service]\nLoadCredential=key:/root/k.key\nEnvironment=KEY=%d/key\n"
    host.write("/etc/systemd/system/sigcast-receipts.service.d/override.conf", credential)
    host.run("systemctl daemon-reload; systemctl start sigcast-receipts")
    host.run("sigcast receipt get --key /root/k.pub --server 127.0.0.1:8420 - < /root/k.pub")


def test_a_service_comes_back_after_a_late_interface_and_a_timeout(host):
    host.run("sigcast keygen k")
    group = "udp://239.1.0.1:5500?iface=red"
    host.write("s.toml", LOCAL_SIGNER.format("k.key").replace("udp://127.0.0.1:5500", group))
    host.write(
        "v.toml", verifier_of("k").replace("udp://127.0.0.1:5500", f"{group}&timeout=700000")
    )
    assert host.fails("systemctl start sigcast@s sigcast@v")
    # More than systemd allows a unit by default.
    wait_until(lambda: int(host.show("sigcast@s", "NRestarts")) > 5)
    add_interface(host, "red", "10.1.0.1")
    flow = Flow(host)
    flow.carries(b"late")
    runs = host.log("sigcast@v").count("listening on")
    wait_until(lambda: host.log("sigcast@v").count("listening on") > runs)
    flow.carries(b"after the silence")


def test_a_wrong_pin_is_tried_once(host):
    need("softhsm2-util")
    home, uri = "/var/lib/sigcast/s", "pkcs11:token=t;object=k?module-name=softhsm2"
    host.write("/etc/softhsm/softhsm2.conf", f"directories.tokendir = {home}/tokens\n")
    host.run(f"mkdir -p {home}/tokens")
    host.run("softhsm2-util --init-token --free --label t --pin 1234 --so-pin 9876")
    host.run(f"umask 77; echo 1234 > pin; sigcast keygen k --pkcs11 '{uri}&pin-source=pin'")
    host.run("echo 4321 > pin")
    host.write("s.toml", LOCAL_SIGNER.format("k.key"))
    host.write("v.toml", verifier_of("k"))
    assert host.fails("systemctl start sigcast@s sigcast@v")
    wait_until(lambda: host.log("sigcast@s").count("is not tried again") >= 2)
    assert host.log("sigcast@s").count("PinIncorrect") == 1
    host.run("echo 1234 > pin")
    Flow(host).carries(b"with the right one")


def example_options(unit):
    return re.search("OPTIONS=(.*)", (ROOT / f"packaging/systemd/{unit}.service").read_text())[1]


def test_the_receipt_server_takes_new_tokens_and_a_renewed_key_at_a_reload(host):
    options = example_options("sigcast-receipts").replace("0.0.0.0", "127.0.0.1")
    host.write("receipts.env", f"OPTIONS={options} --token-file /etc/sigcast/tokens\n")
    host.run("sigcast keygen /root/k; sigcast receipt delegate --key /root/k.key receipts")
    host.run("umask 77; openssl rand -hex 32 > tokens; systemctl start sigcast-receipts")
    get = "sigcast receipt get --key /root/k.pub --server 127.0.0.1:8420 --retries 0 --token-file"
    host.run(f"{get} tokens - < receipts.env")

    host.run("cp -p tokens /root/old; openssl rand -hex 32 > tokens")
    host.run("sigcast receipt delegate --key /root/k.key --renew receipts")
    # A plain signal cannot hand the new files over, and must not pass for a reload.
    host.run("systemctl kill -s HUP sigcast-receipts")
    wait_until(lambda: "`systemctl reload` hands" in host.log("sigcast-receipts"))
    host.run(f"systemctl reload sigcast-receipts; {get} tokens - < receipts.env")
    assert host.fails(f"{get} /root/old - < receipts.env")
    host.run(f"systemctl restart sigcast-receipts; {get} tokens - < receipts.env")
    said = host.run(
        "sigcast receipt verify-log --key /root/k.pub /var/lib/sigcast-receipts/issued.log"
    )
    assert "verified 3, refused 0" in said


def test_a_tunnel_carries_packets_and_takes_an_updated_key_at_a_reload(host):
    host.run("sigcast group create /root/g")
    host.run("cd /root; for name in hub edge gone; do sigcast group enroll g $name; done")
    host.run("mv /root/hub.key /root/edge.key .")
    options = example_options("sigcast-tunnel@").replace("server.example.org", "127.0.0.1")
    host.write("edge.env", f"OPTIONS={options} --device edge\n")
    host.write(
        "hub.env",
        "OPTIONS=--address 10.9.0.2/24 --listen 7100 --device hub --evidence seen.pcap\n",
    )
    host.run("systemctl start sigcast-tunnel@hub sigcast-tunnel@edge")

    def has_crossed(word):
        # Both ends are on one host, so the packet is sent on to an address that neither has.
        with host.entered(), socket.socket(type=socket.SOCK_DGRAM) as sender:
            sender.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"edge")
            sender.sendto(word, ("10.9.0.3", 5000))
        evidence = host.root / "var/lib/private/sigcast-tunnel/hub/seen.pcap"
        return word in evidence.read_bytes()

    wait_until(lambda: has_crossed(b"first epoch"))
    host.run("sigcast group revoke /root/g gone")
    host.run("sigcast group update --key hub.key --key edge.key /root/g")
    # The tunnel sees the new file by itself, and may not read it.
    wait_until(lambda: "`systemctl reload` hands" in host.log("sigcast-tunnel@edge"))
    host.run("systemctl reload sigcast-tunnel@hub sigcast-tunnel@edge")
    assert re.search("reloaded; .*epoch 1", host.log("sigcast-tunnel@edge"))
    wait_until(lambda: has_crossed(b"second epoch"))
    host.run("systemctl restart sigcast-tunnel@hub")
    wait_until(lambda: has_crossed(b"after a restart"))


def test_the_manual_s_logs_are_signed_for_their_own_readers(host):
    manual = (ROOT / "docs/reference/logs.md").read_text()
    host.write("logs.toml", re.findall(r"```toml\n(.*?)```", manual, re.S)[0])
    host.run("mkdir /var/lib/sigcast-logs")
    host.run("sigcast keygen /var/lib/sigcast-logs/logs --forward --lifetime 1h")
    host.run("cd /var/log; echo one > syslog; chown nobody:nogroup syslog; chmod 640 syslog")
    host.run(
        "systemctl start sigcast-logs; systemctl reload sigcast-logs; echo two >> /var/log/syslog"
    )
    host.run(
        "systemctl restart sigcast-logs; echo three >> /var/log/syslog; systemctl stop sigcast-logs"
    )
    said = host.run("sigcast log verify --key /var/lib/sigcast-logs/logs.pub /var/log/syslog*")
    assert "is intact: 3 lines verified" in said
    assert set(host.run("stat -c %a,%G /var/log/syslog.sigcast/*").split()) == {"640,nogroup"}
