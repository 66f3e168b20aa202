import logging
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

from underwater_detect.core import concurrency
from underwater_detect.core.concurrency import map_threaded, prefetch_batches, prefetch_items


@pytest.fixture
def get_error_records(caplog):
    concurrency.log.addHandler(caplog.handler)  # the command line turns propagation off
    yield lambda: [record for record in caplog.records if record.levelno == logging.ERROR]
    concurrency.log.removeHandler(caplog.handler)


def test_prefetch_items_unread_exception_is_logged_with_traceback(get_error_records):
    is_raising = threading.Event()

    def generate_items():
        yield 1
        is_raising.set()
        raise KeyError("unread")

    with prefetch_items(generate_items()) as items:
        assert next(items) == 1 and is_raising.wait(10)
    assert get_error_records()[0].exc_info[0] is KeyError and get_error_records()[0].exc_info[2]


def test_map_threaded_two_exceptions_first_is_raised_and_second_logged(get_error_records):
    barrier = threading.Barrier(2)

    def raise_error(name):
        barrier.wait(10)
        raise KeyError(name)

    with pytest.raises(KeyError, match="first"):
        list(map_threaded(raise_error, ["first", "second"]))
    assert {record.exc_info[1].args for record in get_error_records()} == {("second",)}


@given(st.integers(0, 40), st.integers(1, 9))
def test_prefetch_batches_failing_source_yields_all_items_before_error(item_count, max_batch_size):
    def iterate_items():
        yield from range(item_count)
        raise OSError("read failed")

    received = []
    with pytest.raises(OSError), prefetch_batches(iterate_items(), max_batch_size) as batches:
        for batch in batches:
            assert 1 <= len(batch) <= max_batch_size
            received += batch
    assert received == list(range(item_count))


def test_prefetch_batches_ready_items_form_one_batch():
    is_exhausted = threading.Event()

    def iterate_items():
        yield from range(4)
        is_exhausted.set()

    with prefetch_batches(iterate_items(), 8) as batches:
        first_batch = next(batches)
        assert is_exhausted.wait(20)
        remaining_batches = list(batches)
    assert len(remaining_batches) <= 1
    assert sum(remaining_batches, first_batch) == [0, 1, 2, 3]
