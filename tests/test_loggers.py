import struct
import threading
from collections import UserList
from pathlib import Path

import pytest
from support import Notices, config, json_lines, run
from tensorboardX.proto.event_pb2 import Event
from toys import Recorder, Walk

from rlexec_jax import BadInput, RLExecutor


def crc32c(data):
    value = 0xFFFFFFFF
    for byte in data:
        value ^= byte
        for _ in range(8):
            value = (value >> 1) ^ (0x82F63B78 * (value & 1))
    return value ^ 0xFFFFFFFF


def events(path):
    """Reads TensorFlow's record format, and checks each sum."""

    def checked(file, size):
        data, (stored,) = file.read(size), struct.unpack("<I", file.read(4))
        value = crc32c(data)
        assert stored == (((value >> 15) | (value << 17)) + 0xA282EAD8) & 0xFFFFFFFF
        return data

    with path.open("rb") as file:
        while file.peek(1):
            yield Event.FromString(checked(file, *struct.unpack("<Q", checked(file, 8))))


def settings(*loggers):
    return config(Walk, 64, agent={"kind": Recorder}, loggers=list(loggers)) | {"seed": 7}


def test_tensorboard_gets_every_line_of_the_metrics(one_update_per_chunk):
    run(settings("TensorBoard"))
    (path,) = Path("models/m/tensorboard/run-1-seed-7").glob("events.out.tfevents.*")
    logged = [(e.step, {v.tag: v.simple_value for v in e.summary.value}) for e in events(path)]
    lines = json_lines("models/m/metrics.jsonl")
    assert [(step, values["episodes"]) for step, values in logged] == [
        (line["steps"], line["episodes"]) for line in lines
    ]
    assert logged[-1][1]["mean_return"] == pytest.approx(lines[-1]["mean_return"])


def test_a_blocked_logger_holds_up_no_chunk_and_a_failing_one_no_run(one_update_per_chunk):
    trained, told = threading.Event(), Notices()

    class Blocked(UserList):
        def log(self, record):
            assert trained.wait(300)
            self.append((record["seed"], record["steps"]))

        def close(self):
            self.append("closed")

    class Failing:
        def __init__(self, folder):
            pass

        def log(self, record):
            raise ConnectionError("no server")

        close = log

    blocked = Blocked()
    executor = RLExecutor(settings(Failing, blocked), display=told)
    executor.on_progress = lambda progress: progress.steps == 64 and trained.set()
    assert executor.run().finish == "limit"
    assert blocked[-2:] == [(7, 64), "closed"]
    assert ["no server" in notice for notice in told] == [True]


@pytest.mark.parametrize(("logger", "words"), [("tensorbord", "tensorboard"), (dict, "log and")])
def test_a_bad_logger_is_refused(logger, words):
    with pytest.raises(BadInput, match=words):
        run(settings(logger))
    assert not Path("models").exists()
