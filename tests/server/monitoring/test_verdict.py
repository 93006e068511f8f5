import time
from functools import partial

import numpy as np
import pytest

from augfeed_server.monitoring.activity import Reading, activity
from augfeed_server.monitoring.health import Health
from augfeed_server.monitoring.jobs import JobInfo
from augfeed_server.monitoring.metrics import LaneProbe, Metrics
from augfeed_server.monitoring.steady import Steady
from augfeed_server.monitoring.tables import tabulate
from augfeed_server.monitoring.watch import Watch
from augfeed_server.status.history import History


def verdict(*arguments):
    return tabulate(*arguments).verdict


def empty_queue():
    return 0, 6


def ready_metrics(device="cpu", workers=1):
    metrics = Metrics()
    metrics.describe_build(device)
    Health(metrics).become("serving")
    metrics.workers.set(workers)
    metrics.rendered.labels("voc")
    return metrics


def read(metrics, at):
    return Reading(metrics.registry.collect(), at)


def ten_seconds(
    prepare=lambda metrics: None,
    *,
    wait=3.1,
    empty=0.9,
    dtype="",
    stage="decode",
    busy=1.0,
    samples=800,
    overflows=0,
    reads=0,
    sent="shm",
    **more,
):
    prepare(metrics := ready_metrics(**more))
    lane = LaneProbe("job", empty_queue, info=lambda: JobInfo(dtype=dtype))
    account = metrics.trainers.join("voc", "trainer-2", 0, lane)
    before = read(metrics, 100)
    account.empty_seconds += 10 * empty
    metrics.trainers.count(account, samples, wait)
    metrics.rendered.labels("voc").inc(samples)
    metrics.count_sent("voc", sent, 1000 * samples)
    metrics.cache_overflows.labels("voc").inc(overflows)
    metrics.busy.seconds += 10 * busy * more.get("workers", 1)
    metrics.read.observe(10 * reads)
    metrics.render.observe(2 * busy)
    getattr(metrics, stage).observe(8 * busy)
    return activity([before, read(metrics, 110)])


@pytest.mark.parametrize(
    ("situation", "words"),
    [
        ({"wait": 0.2, "busy": 0.4}, "No trainer waits for data; the workers are 40% busy."),
        ({"overflows": 5}, "trainer-2 waits 31% of the time; decoding is the limit: raise --cache or add "),
        ({"overflows": 5, "workers": 1024}, "raise --cache or add CPUs or a replica"),
        ({}, "decoding is the limit while the cache fills"),
        (
            {"reads": 200, "overflows": 5, "busy": 0.3},
            "reading files is the limit: raise --cache or use faster storage",
        ),
        ({"reads": 200}, "decoding is the limit"),
        ({"stage": "plan"}, "planning is the limit"),
        ({"stage": "render"}, "rendering is the limit: use a GPU"),
        ({"stage": "render", "device": "cuda"}, "rendering is the limit: add a GPU"),
        ({"overflows": 5, "device": "cuda"}, "decoding is the limit: raise --gpu-memory or add a GPU"),
        ({"busy": 0.3}, "raise --prefetch or --queue-memory"),
        ({"empty": 0, "sent": "grpc"}, "sending over gRPC is the limit"),
        ({"empty": 0}, "copy out of shared memory is the limit"),
        ({"empty": 0, "dtype": "smallest"}, "shared memory is the limit: give it more CPU time"),
        ({"empty": 0, "samples": 0, "busy": 0}, "check the network and the other replicas"),
        ({"wait": 10, "samples": 0, "busy": 0}, "waits 100% of the time; feed voc renders nothing"),
    ],
)
def test_the_verdict_names_the_limit_and_a_remedy(situation, words):
    assert words in verdict(ten_seconds(**situation))


def test_a_full_queue_blames_the_transport_only_if_no_replica_is_slower():
    full, also_full, empty = ten_seconds(empty=0), ten_seconds(empty=0), ten_seconds()
    assert verdict(full).endswith("smaller dtype. A slower replica, if it has one, looks the same.")
    assert verdict(full, [full, also_full]).endswith("smaller dtype.")
    assert verdict(full, [full, empty]).endswith("another replica is the limit.")
    assert verdict(empty, [full, empty]) == verdict(empty)


def test_an_idle_validation_loader_of_the_same_name_changes_nothing():
    def validate(metrics):
        metrics.trainers.join("voc", "trainer-2", 0, LaneProbe("validation", lambda: (6, 6)))

    for empty in (0, 1):
        assert verdict(ten_seconds(validate, empty=empty)) == verdict(ten_seconds(empty=empty))


def test_a_job_that_failed_is_told_of_only_while_nothing_says_more():
    def fail(metrics):
        metrics.failed.labels("voc").set(1)

    assert verdict(ten_seconds(fail, wait=0, samples=0)).startswith("Feed voc ended a job")
    assert verdict(ten_seconds(fail, wait=0)).startswith("No trainer waits")
    assert verdict(ten_seconds(fail)) == verdict(ten_seconds())


def test_a_newcomer_is_measured_first_and_the_time_before_it_does_not_count():
    metrics, watch, verdicts = ready_metrics(), Watch(10), []
    early = metrics.trainers.join("voc", "early", 0, lane := LaneProbe("a", empty_queue))
    watch.add(read(metrics, 0))
    metrics.trainers.leave(early, lane)
    for second in range(1, 10):
        watch.add(read(metrics, second))
    assert verdict(watch.activity()) == "No trainer is connected."
    late = metrics.trainers.join("voc", "late", 3, LaneProbe("b", empty_queue))
    for second in range(10, 22):
        watch.add(read(metrics, second))
        verdicts.append(verdict(watch.activity()))
        metrics.trainers.count(late, 50, 0.5)
        late.empty_seconds += 1
        metrics.rendered.labels("voc").inc(50)
        metrics.busy.seconds += 1
        metrics.render.observe(1)
    assert verdicts[:4] == ["Measuring."] * 4
    (later,) = set(verdicts[4:])
    assert later.startswith("late waits 50% of the time; rendering is the limit")
    assert [(job.key.trainer, job.rate) for job in watch.activity().jobs] == [("late", 50)]


def test_a_remedy_changes_only_once_another_has_lasted(monkeypatch):
    steady, shown = Steady(), []
    for second, busy in enumerate([1, 0.4, 1, 0.4, 0.4, 1, *[0.4] * 6]):
        monkeypatch.setattr("time.monotonic", lambda second=second: second)
        shown.append("--prefetch" in verdict(ten_seconds(busy=busy), (), steady))
    assert shown == [False] * 11 + [True]


def test_a_trainer_with_a_batch_every_25_seconds_has_a_rate_until_it_stops():
    metrics, watch, rates = ready_metrics(), Watch(10), []
    account = metrics.trainers.join("voc", "slow", 0, LaneProbe("job", empty_queue))
    for second in range(250):
        metrics.trainers.count(account, 8 * (second % 25 == 1 and second < 150), 0)
        watch.add(read(metrics, second))
        tables = tabulate(watch.activity())
        rates.append((tables.jobs[0][3], tables.feeds[0][1]))
    assert set(rates[26:190]) == {("0.32", "0.32")}
    assert rates[-1] == ("0", "0")


def test_a_slow_job_has_no_rate_until_it_has_the_right_one():
    metrics, watch, rates = ready_metrics(), Watch(10), []
    account = metrics.trainers.join("voc", "slow", 0, LaneProbe("job", empty_queue))
    for second in range(40):
        metrics.trainers.count(account, 32 * (second % 7 == 0), 0)
        watch.add(read(metrics, second))
        tables = tabulate(watch.activity())
        rates += [tables.jobs[0][3], tables.feeds[0][1]]
    assert list(dict.fromkeys(rates)) == ["-", "4.6"]


@pytest.mark.parametrize("ranks", [1, 8])
def test_figures_that_wander_round_the_thresholds_give_one_sentence_for_a_minute(monkeypatch, ranks):
    metrics, watch, rng, said = ready_metrics(), Watch(10), np.random.default_rng(0), set()
    info = partial(JobInfo, "group" * (ranks > 1), str(ranks))
    accounts = [
        metrics.trainers.join("voc", f"node-{rank}", rank, LaneProbe(str(rank), empty_queue, info=info))
        for rank in range(ranks)
    ]
    for second in range(75):
        monkeypatch.setattr("time.monotonic", lambda second=second: second)
        swing = 0.15 * np.sin(second / 3)
        for account in accounts:
            metrics.trainers.count(account, 100, rng.uniform(0.75, 0.85))
            account.empty_seconds += 0.5 + swing
        metrics.count_sent("voc", "shm", 1000)
        metrics.busy.seconds += 0.8 - swing
        metrics.render.observe(0.4 + swing / 4)
        metrics.decode.observe(0.4)
        watch.add(read(metrics, second))
        said |= {verdict(watch.activity(), (), watch.steady)} if second >= 15 else set()
    (sentence,) = said
    assert sentence.startswith("node-0 waits " if ranks == 1 else "node-0 and 7 more wait ")


@pytest.mark.parametrize(("state", "words"), [("opening", "is starting"), ("stopping", "is stopping.")])
def test_a_feeder_that_does_not_serve_says_why(state, words):
    assert words in verdict(ten_seconds(lambda metrics: Health(metrics).become(state)))


def test_ranks_fold_into_a_row_and_namesakes_are_marked():
    metrics = ready_metrics()
    ranks = [(f"node-{rank}", rank, "a") for rank in range(8)]  # by default, each has its own name
    ranks += [(name, rank, "b") for name in ("run-1", "run-2") for rank in (0, 2)]  # with equal settings
    ranks += [("twin", 0, ""), ("twin", 0, "")]
    worlds = {"a": "8", "b": "4", "": "1"}
    accounts = [
        metrics.trainers.join(
            "voc",
            name,
            rank,
            LaneProbe(f"job {number}", lambda: (2, 6), info=partial(JobInfo, group, worlds[group])),
        )
        for number, (name, rank, group) in enumerate(ranks)
    ]
    before = read(metrics, 0)
    for number, account in enumerate(accounts):
        metrics.trainers.count(account, 100, 4 if number == 5 else 1)
    assert tabulate(activity([before, read(metrics, 10)])).jobs == [
        ["node-0 and 7 more", "voc", "0-7", "80", "40%", "2 of 6"],
        ["run-1", "voc", "0-2 (2 of 4)", "20", "10%", "2 of 6"],
        ["run-2", "voc", "0-2 (2 of 4)", "20", "10%", "2 of 6"],
        ["twin (2 jobs of this name)", "voc", "0", "20", "20%", "4 of 12"],
    ]


def test_a_job_that_was_waiting_for_the_feeder_to_start_is_measured_first(monkeypatch):
    monkeypatch.setattr("augfeed_server.monitoring.activity._MEASURING_SECONDS", 60)  # the sleep may overrun
    history = History(metrics := ready_metrics())
    account = metrics.trainers.join("voc", "early", 0, LaneProbe("job", empty_queue))
    with history.recording():
        time.sleep(1.2)  # past the first periodic reading
        metrics.trainers.count(account, 0, 1.0)
        assert history.status()["verdict"] == "Measuring."
