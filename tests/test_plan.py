"""`sigcast plan`, against the papers' numbers and the real signer."""

import json
import math
import random
import re
import xml.dom.minidom
from pathlib import Path

import pytest

import captures as c
from program import Service, Tap, payloads, refusal, send, sigcast, sign

COSTS = "--sign-time 13us --verify-time 25us --hash-time 500ns"


def plan(arguments, *more, **options):
    return json.loads(sigcast(f"plan {arguments} --json", *more, **options).stdout)


def test_the_batch_paper_s_limit_and_both_models():
    found = plan("receipts --rate 200 --sign-time 4.1ms --hash-time 1us")
    assert round(found["unbatched"]["stability_limit_per_second"]) == 244
    load = 200 * 0.004101
    assert found["unbatched"]["mean_response_seconds"] == pytest.approx(
        0.004101 * (1 + load / (2 - 2 * load))
    )
    for load, paper, exact in [(0.5, 1.2272, 1.2259), (1, 1.3696, 1.3655), (2, 1.4728, 1.4683)]:
        found = plan(f"receipts --rate {load} --sign-time 1s --hash-time 0")
        assert round(found["semi_markov"]["mean_response_seconds"], 4) == paper
        assert round(found["mean_response_seconds"], 4) == exact
        assert found["mean_batch"] == pytest.approx(load + math.exp(-load))
        assert (found["unbatched"]["mean_response_seconds"] is None) == (load >= 1)


def test_the_stability_limits_and_the_network_of_each_kind_of_batching():
    costs = "--rate 20k --sign-time 4ms --hash-time 10us --node-time 2us"
    tree, simple = (plan(f"receipts {costs} --batching {how}") for how in ("tree", "simple"))
    limits = [each["semi_markov"]["stability_limit_per_second"] for each in (tree, simple)]
    assert limits == pytest.approx([1 / 14e-6, 1 / 12e-6])
    assert simple["network"]["receipt_bytes"] > 5 * tree["network"]["receipt_bytes"]


def test_a_load_that_is_too_much_names_the_replicas_it_needs():
    load = "receipts --rate 2500 --sign-time 1ms --hash-time 1ms"
    assert "the nearest is --replicas 3" in refusal(f"plan {load}")
    assert plan(f"{load} --replicas 3")["unbatched"]["replicas_needed"] == 6
    needed = plan(f"{load} --response 3ms", status=2)["replicas_needed"]
    assert plan(f"{load} --response 3ms --replicas {needed}")["mean_response_seconds"] <= 0.003
    assert (
        plan(f"{load} --response 3ms --replicas {needed - 1}", status=2)["constraint"]
        == "--response"
    )
    assert "alone takes 2 ms" in refusal(f"plan {load} --response 1ms")


def test_forwarddiffsig_s_example_with_and_without_its_overhead():
    paper = "forward --period 80s --base-bytes 102 --hash-bytes 20 --max-age 2s --max-skew 0"
    found = plan(f"{paper} --transfer 1200MB --link-rate 1Mb/s --safe-time 2h")
    naive = found["ignoring_overhead"]
    assert [naive[key] for key in ("periods", "update_interval_seconds", "signature_bytes")] == [
        128,
        75,
        344,
    ]
    assert round(naive["transfer_really_takes_seconds"]) == 13775
    assert round(naive["keys_run_out_at_share"], 2) == 0.70
    assert (found["periods"], found["signature_bytes"]) == (256, 364)
    assert found["lifetime_seconds"] == pytest.approx(9600 * (791 + 364) / 791)
    told = refusal(f"plan {paper} --lifetime 9600s --safe-time 1m")
    assert "--safe-time cannot be met" in told and "--period 56.4s" in told


@pytest.mark.parametrize(
    ("options", "sizes"),
    [
        ("--bits 384", [6192, 304, 64]),
        ("--bits 512", [8256, 320, 80]),
        ("--bits 1024", [16512, 384, 144]),
        ("--bits 512 --effs-k 32 --effs-t 2", [2112, 128, 136]),
        ("--bits 512 --effs-k 32 --effs-t 4", [2112, 128, 272]),
    ],
)
def test_wong_and_lam_s_key_and_signature_sizes(options, sizes):
    found = plan(f"effs {options} --effs-window 4")
    assert [
        found[f"{part}_bytes"] for part in ("secret_key", "small_public_key", "signature")
    ] == sizes
    assert found["table_products"] == (120 if "32" in options else 480)


def test_wong_and_lam_s_delay_bound():
    costs = "--sign-time 12.7ms --verify-time 400us --hash-time 13.125us"
    found = plan(f"flow --rate 320pps --size 512 --delay 50ms {costs} --inline")
    assert round(1000 * found["delay_bound_seconds"], 1) == 62.9


@pytest.mark.parametrize(
    "options",
    [
        "--inline",
        "--inline --block 7 --node-bytes 20",
        "--inline --mtu 600",
        "--detached",
        "--scheme p256 --inline --block 1",
    ],
)
def test_the_overhead_is_that_of_real_output_to_the_byte(options):
    c.write("in.pcap", payloads(700, range(1, 1473)))
    found = plan(f"flow --capture in.pcap --delay none {COSTS} {options} --receiver-cpu 100%")
    sigcast(found["commands"]["keygen"].removeprefix("sigcast "))
    flags = re.search(r"--block.*?(?= --detached| udp)", found["commands"]["sign"])[0]
    detached = "--detached m.pcap" if found["mode"] == "detached" else ""
    sigcast(f"sign --key flow.key {flags} {detached} in.pcap out.pcap")
    real = c.datagrams("out.pcap") + (c.datagrams("m.pcap") if detached else [])
    sample = found["sample"]
    assert (sample["datagrams"], sample["datagram_bytes"]) == (len(real), sum(map(len, real)))
    added = sample["datagram_bytes"] - sum(map(len, c.datagrams("in.pcap")))
    assert found["overhead_per_payload_bytes"] == added / 700


def test_blocks_grow_where_they_must_and_bursts_count():
    slow = "--sign-time 1ms --verify-time 1ms --hash-time 100ns --delay-budget 100ms"
    assert (
        plan(f"flow --rate 100Mb/s --size 64 --mtu 9000 --receiver-cpu 15% {slow}")["block"] == 4096
    )
    assert plan(f"flow --rate 20Mb/s {COSTS}")["block"] == 4
    steady, variable = (
        plan(f"flow --rate 50Mb/s {COSTS} --traffic {how}") for how in ("constant", "variable")
    )
    assert variable["payloads_per_second"] == pytest.approx(1.7 * steady["payloads_per_second"])
    bursts = f"flow --rate 20Mb/s {COSTS} --traffic poisson --delay none --delay-budget 2ms"
    assert plan(bursts, status=2)["constraint"] == "--delay-budget"
    assert (
        "--hold 8s"
        in plan(f"flow --rate 100kb/s --delay 5s --detached {COSTS}")["commands"]["verify"]
    )


def test_the_real_server_s_queue_counts_towards_replicas():
    found = plan("receipts --rate 95000 --sign-time 4.1ms --hash-time 10us")
    assert (
        found["server_limit_per_second"] < 95_000
        and found["replicas_needed"] == 2
        and "note" in found
    )


def test_a_measured_request_costs_what_its_http_does():
    # A request takes the server two calls on a TCP socket, which no core makes in a microsecond.
    found = plan("receipts --rate 1000000", status=2)
    assert found["constraint"] == "--rate" and found["server_limit_per_second"] < 1_000_000
    assert found["replicas_needed"] > 1_000_000 / found["server_limit_per_second"]
    documents = plan("receipts --rate 1 --document-size 1MiB")
    assert documents["costs"]["hash_seconds"] > found["costs"]["hash_seconds"]


def test_a_measured_load_that_overflows_the_real_queue_is_not_feasible():
    # While one signature is made, 5,000 requests come.
    found = plan("receipts --rate 500 --sign-time 10s", status=2)
    assert found["constraint"] == "--rate" and found["replicas_needed"] >= 4


def test_a_flow_s_measured_costs_count_sockets():
    def io_seconds(costs):
        return plan(f"flow --rate 100kb/s {costs}")["costs"]["io_seconds"]

    assert io_seconds("--sign-time 13us --verify-time 25us --inline") > 0
    assert (io_seconds(COSTS), io_seconds(f"{COSTS} --io-time 2us")) == (0, 2e-6)


@pytest.mark.parametrize(
    "needs",
    [
        "--transfer 1200MB --link-rate 1Mb/s --size 1400",
        "--lifetime 100years --period 100ms",
        "--period 1ms",
        "--safe-time 1m --period 1h",
    ],
)
def test_each_advice_for_a_forward_secure_key_works(needs):
    nearest = plan(f"forward {needs}", status=2)["reason"].split("the nearest is ")[1]
    for option, value in re.findall(r"(--[a-z-]+) ([^\s,]+)", nearest):
        assert plan(f"forward {re.sub(option + r' [^ ]+', '', needs)} {option} {value}")["feasible"]


def test_a_forward_secure_signature_is_as_long_as_planned():
    found = plan("forward --lifetime 1h")
    sigcast(found["commands"]["keygen"].removeprefix("sigcast ").replace("flow", "f", 1))
    Path("f.key").replace("k.key")
    c.write("in.pcap", [b"x"])
    sign("--period-key inline in.pcap out.pcap")
    assert len(c.datagrams("out.pcap")[0]) == 30 + found["signature_bytes"] + 1


@pytest.mark.parametrize(
    ("needs", "mode", "node_bytes"),
    [
        ("--rate 20Mb/s", "inline", 32),
        ("--rate 1Gb/s", "detached", 32),
        ("--rate 1Gb/s --inline", "inline", 16),
        ("--rate 20Mb/s --size 1472", "detached", 32),
        ("--rate 20Mb/s --scheme ml-dsa", "detached", 32),
        ("--rate 50Mb/s --max-overhead 7% --delay-budget 200ms", "detached", 32),
    ],
)
def test_the_recommendation_meets_its_limits_in_a_simulation(needs, mode, node_bytes):
    found = plan(f"flow {needs} {COSTS}")
    assert (found["mode"], found["node_bytes"]) == (mode, node_bytes)
    assert found["receiver_cpu_share"] <= 0.25
    traffic = re.sub(r"--inline|--max-overhead.*", "", needs)
    chosen = f"--delay {round(1e6 * found['delay_seconds'])}us --node-bytes {node_bytes}"
    chosen += " --detached" * (mode == "detached")
    ran = json.loads(
        sigcast(f"simulate flow {traffic} {chosen} {COSTS} --packets 8192 --json").stdout
    )
    [receiver] = ran["receivers"]
    assert receiver["cpu_share"] == pytest.approx(found["receiver_cpu_share"], rel=0.1)
    assert ran["overhead_share"] == pytest.approx(found["overhead_share"], rel=0.05)
    assert receiver["delay"]["max_seconds"] <= 1.01 * found["delay_bound_seconds"] + 200e-6


@pytest.mark.parametrize(
    ("needs", "constraint"),
    [
        ("--rate 1Gb/s --delay-budget 1ms --receiver-cpu 6%", "--receiver-cpu"),
        ("--rate 1Mb/s --delay-budget 5us", "--delay-budget"),
        ("--rate 20Mb/s --max-overhead 1%", "--max-overhead"),
        ("--rate 2Mpps --size 64 --signer-cpu 20% --receiver-cpu 100%", "--signer-cpu"),
    ],
)
def test_what_cannot_be_met_is_refused_with_advice_that_works(needs, constraint):
    found = plan(f"flow {needs} {COSTS}", status=2)
    assert found["constraint"] == constraint and "commands" in found["nearest"]
    for advice in found["reason"].split(": ")[1].split("; "):
        changes = dict(re.findall(r"(--[a-z-]+) (\S+)", advice))
        relaxed = dict(re.findall(r"(--[a-z-]+) (\S+)", needs)) | changes
        if "split over" not in advice:
            assert plan(f"flow {COSTS}", *(word for pair in relaxed.items() for word in pair))[
                "feasible"
            ]


def test_the_nearest_plan_is_no_stranger_design_for_a_slight_gain():
    needs = "--rate 5Gb/s --size 1000 --delay-budget 1s --receiver-cpu 1%"
    sign = plan(f"flow {needs} {COSTS}", status=2)["nearest"]["commands"]["sign"]
    # Detached blocks of 4,096 would take 3% less.
    assert "--block 1024 --delay 2ms" in sign and "--detached" not in sign


@pytest.mark.parametrize(
    "what",
    [
        "flow --rate 2Mb/s",
        "flow --rate 2Mb/s --detached --loss 20%",
        "forward --transfer 1MB --link-rate 1Mb/s --period 1s",
    ],
)
def test_the_printed_commands_carry_a_flow(what):
    commands, player = plan(what)["commands"], Tap()
    keygen, signing, verifying = (commands[each].removeprefix("sigcast ") for each in commands)
    sigcast(keygen)
    # Only the ports are changed, to ones that are free.
    verifier = Service(re.sub(":5[12]00", ":0", verifying).replace(":6000", f":{player.port}"))
    ports = verifier.wait_for_ports(1 + ("--detached" in what))
    signer = Service(
        signing.replace(":5000", ":0")
        .replace(":5100", f":{ports[0]}")
        .replace(":5200", f":{ports[-1]}")
    )
    send(payloads(20, 700), signer.port)
    assert player.wait_for(20) == payloads(20, 700)


def test_quantities_are_read_as_written_and_ambiguous_ones_are_refused():
    same = [plan(f"flow {COSTS}", "--rate", rate) for rate in ("20Mb/s", "20 Mbps", "2.5MB/s")]
    assert same[0] == same[1] == same[2]
    for arguments, reason in [
        ("flow --rate 20", "what comes each second"),
        ("flow --rate 20mb/s", "bits or bytes"),
        ("flow --rate 1Mb/s --loss 5", "5% or 500%"),
        ("flow --rate 1Mb/s --delay-budget 1,5ms", "comma"),
        ("flow --rate 1Mb/s --scheme ml-dsa --inline", "no signature fits"),
        ("forward --lifetime 6M", "minutes or months"),
        ("receipts --rate 5 --sign-time 3", "unit is missing"),
        ("receipts --rate 5 --sign-time 0", "above zero"),
    ]:
        assert reason in refusal(f"plan {arguments}")


@pytest.mark.parametrize("command", ["plan flow", "simulate flow"])
def test_a_page_stands_alone_and_escapes_names(command):
    name = "<script>a&b\"'.pcap"
    c.write(name, [random.Random(1).randbytes(300)] * 50)
    sigcast(f"{command} {COSTS} --html page.html --capture", name)
    page = Path("page.html").read_text()
    assert "&lt;script&gt;a&amp;b" in page and not re.search(r"<script|src=|href=|url\(", page)
    for chart in re.findall(r"<svg.*?</svg>", page, re.S):
        assert xml.dom.minidom.parseString(chart).getElementsByTagName("polyline")
    assert "also an input" in refusal(f"{command} --capture", name, "--html", name)


@pytest.mark.parametrize(
    "arguments",
    [
        "plan forward",
        "plan effs",
        "plan receipts --rate 1M --sign-time 1ms --hash-time 0",
        "simulate receipts --rate 5 --requests 1",
    ],
)
def test_every_answer_has_a_table_and_a_chart(arguments):
    assert sigcast(f"{arguments} --html page.html").stdout.count(b"\n") > 4
    page = Path("page.html").read_text()
    assert "<svg" in page and "NaN" not in page
