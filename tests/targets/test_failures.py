import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keyspace_cron.targets.base import Fail, HandlerError, Retry, current_run, describe_failure


def test_the_error_comes_first_and_our_frames_are_left_out():
    with pytest.raises(RuntimeError) as caught:
        current_run()
    headline, place, source = describe_failure(caught.value).splitlines()
    assert headline.startswith("RuntimeError: current_run()")
    assert __file__ in place
    assert source.strip() == "current_run()"


def test_a_long_message_and_a_deep_traceback_both_keep_their_point():
    def descend(depth):
        if depth:
            descend(depth - 1)
        raise ValueError("é" * 5000)

    with pytest.raises(ValueError) as caught:
        descend(100)
    text = describe_failure(caught.value)
    assert text.startswith("ValueError: éé")
    assert text.endswith('raise ValueError("é" * 5000)')
    assert len(text.encode()) <= 2048


class Unprintable(Exception):
    def __str__(self):
        raise SystemExit


@pytest.mark.parametrize(
    ("error", "text"),
    [
        (Retry("busy"), "busy"),
        (Retry(), "the handler asked for a retry"),
        (Fail(), "the handler gave up"),
        (HandlerError("SystemExit: 3"), "SystemExit: 3"),
        (KeyError(), "KeyError"),
        (ValueError("\ud800"), "ValueError: \\ud800"),
        (Unprintable(), "Unprintable: (its message cannot be shown)"),
        (ExceptionGroup("x", [OSError("disk")]), "OSError: disk\nin ExceptionGroup: x (1 sub-exception)"),
    ],
    ids=range(8),
)
def test_awkward_errors_read_plainly(error, text):
    assert describe_failure(error) == text


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.text(st.sampled_from("a\né€😀\udc80"), max_size=20), st.integers(1, 600))
def test_any_message_fits_and_passes_through_unchanged(piece, repeats):
    text = describe_failure(ValueError(piece * repeats))
    assert len(text.encode()) <= 2048
    assert describe_failure(HandlerError(text)) == text
