"""`sigcast simulate`, with costs given so that nothing depends on this machine."""

import json

import pytest

import captures as c
from program import payloads, refusal, sigcast

COSTS = "--sign-time 13us --verify-time 25us --hash-time 500ns"


def flow(options, packets=10_000):
    return json.loads(sigcast(f"simulate flow {COSTS} --packets {packets} {options} --json").stdout)


@pytest.mark.parametrize(
    "load",
    [
        "--rate 200 --sign-time 4.1ms --hash-time 1us",
        "--rate 0.01 --sign-time 4us --hash-time 1us",
        "--rate 1460 --sign-time 1ms --hash-time 0",
        "--rate 8000 --sign-time 1ms --hash-time 100us --replicas 2",
        "--rate 700 --sign-time 1ms --hash-time 1ms",
        "--rate 500 --sign-time 1ms --hash-time 100us --batching none",
        "--rate 5k --sign-time 2ms --hash-time 10us --node-time 5us --batching simple",
    ],
)
def test_receipts_agree_with_the_plan_within_one_percent(load):
    planned, ran = (
        json.loads(sigcast(f"{verb} receipts {load} --json").stdout)
        for verb in ("plan", "simulate")
    )
    for key in ("mean_response_seconds", "mean_batch"):
        assert ran[key] == pytest.approx(planned[key], rel=0.01)
    assert ran["idle_share"] == pytest.approx(planned["idle_share"], abs=0.002)
    assert ran["receipts_verified"] >= 2000 and not ran["saturated"]


def test_an_overloaded_server_refuses_past_its_queue():
    load = "--rate 2000 --sign-time 1ms --hash-time 0 --batching none --queue 10 --requests 100k"
    ran = json.loads(sigcast(f"simulate receipts {load} --json").stdout)
    assert ran["saturated"] and ran["refused"] == pytest.approx(50_000, rel=0.02)
    assert ran["response"]["max_seconds"] < 0.0111


@pytest.mark.parametrize(
    "mode", ["", "--detached", "--forward", "--size 64-1518 --mtu 9000 --delay 0"]
)
def test_all_that_arrives_is_delivered_once_and_nothing_forged(mode):
    faults = "--loss 5% --reorder 10% --duplicate 5% --forge 5% --receivers 2"
    ran = flow(f"--rate 20Mb/s {faults} {mode}")
    assert ran["verified_share"] == pytest.approx(0.95, abs=0.01) and not ran["saturated"]
    for receiver in ran["receivers"]:
        assert receiver["forged_delivered"] == 0 and receiver["duplicate"] > 300
        if mode in ("", "--size 64-1518 --mtu 9000 --delay 0"):
            assert receiver["delivered"] + receiver["lost_on_link"] == 10_000
            assert sum(receiver["rejected"].values()) == receiver["forged"] > 400


def test_a_seed_gives_one_result_and_another_seed_another():
    options = "--rate 20Mb/s --traffic variable --loss 5% --burst 9 --reorder 5% --speeds 1,50%"
    assert flow(options, 3000) == flow(options, 3000) != flow(f"{options} --seed 2", 3000)


def test_a_slow_receiver_and_a_slow_signer_saturate_in_their_bounded_queues():
    ran = flow("--rate 10kpps --block 1 --speeds 100%,12.75% --queue 100")
    fast, slow = ran["receivers"]
    assert (fast["saturated"], fast["verified_share"], fast["cpu_share"]) == (
        False,
        1,
        pytest.approx(0.255, rel=0.01),
    )
    assert slow["saturated"] and slow["verified_share"] == pytest.approx(0.51, abs=0.005)
    assert slow["delay"]["max_seconds"] == pytest.approx(0.02, rel=0.01)
    assert flow("--rate 10kpps --block 1 --speeds 10%", 500)["saturated"]
    signer = flow("--rate 150kpps --block 1 --queue 100")["signer"]
    assert signer["saturated"] and signer["signatures"] + signer["dropped_by_queue"] == 10_000


@pytest.mark.parametrize("traffic", ["constant", "variable", "poisson"])
def test_each_pattern_keeps_its_mean_rate_and_the_delay_its_bound(traffic):
    ran = flow(
        f"--rate 500pps --size 100-300 --traffic {traffic} --delay 20ms --latency 5ms", 50_000
    )
    assert ran["virtual_seconds"] == pytest.approx(100, rel=0.06)
    delay = ran["receivers"][0]["delay"]
    assert 0.013 < delay["p50_seconds"] < 0.017 and delay["max_seconds"] < 0.0251


def test_captured_traffic_keeps_its_sizes_and_pace():
    c.write("in.pcap", payloads(1000, range(20, 1000)), gap_us=2000)
    ran = flow("--capture in.pcap --block 1", 2000)
    assert ran["virtual_seconds"] == pytest.approx(4, rel=0.01)
    assert ran["overhead_per_payload_bytes"] == 92


def test_what_is_past_a_limit_is_refused_at_once():
    for options, cause in [
        ("--rate 1pps --packets 1000M", "at most a year"),
        ("--rate 1Gb/s --packets 100M --latency 1h", "on their way"),
        ("--rate 1Mb/s --loss 90% --burst 2", "raise --burst"),
        ("--rate 1Mb/s --speeds 100,10", "100% or 10000%"),
        ("--rate 1Mb/s --scheme ml-dsa", "--detached"),
        ("--rate 1Mb/s --speeds 1,2x --receivers 1", "--receivers"),
    ]:
        assert cause in refusal(f"simulate flow {COSTS} {options}")
