"""The garbage collector is paused only for a long history, and is left as it was found."""

import gc

import pytest

from threadkeep.integrations.adapter import building


def test_it_resumes_after_an_error_and_keeps_its_thresholds():
    thresholds = gc.get_threshold()
    with pytest.raises(ZeroDivisionError), building(1_000):
        _ = 1 / gc.isenabled()
    assert gc.isenabled()
    assert gc.get_threshold() == thresholds


def test_a_short_history_does_not_pause_it():
    with building(10):
        assert gc.isenabled()


def test_overlapping_calls_cannot_keep_it_off():
    first, second = building(1_000), building(1_000)
    first.__enter__()
    with second:
        first.__exit__(None, None, None)
        assert gc.isenabled()
    assert gc.isenabled()


def test_an_application_that_turned_it_off_keeps_it_off():
    gc.disable()
    try:
        with building(1_000):
            pass
        assert not gc.isenabled()
    finally:
        gc.enable()
