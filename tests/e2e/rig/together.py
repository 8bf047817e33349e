"""Stories mostly wait, so those of one module play at the same time, on one cluster under one scaler.

A test that takes only the `story` fixture, and parameters, is started in a thread when the module's first test is due.
Each is still a test of its own, with its own verdict, and can be run alone.
"""

import hashlib
import re
from concurrent.futures import ThreadPoolExecutor

AT_ONCE = 12  # more would only queue for the processor, with their deadlines running


def start_all(cluster, tests):
    """Start the tests, and return their futures by test."""

    def play(test):
        parameters = test.callspec.params if hasattr(test, "callspec") else {}
        test.function(cluster.story(_name(test.name)), **parameters)

    threads = ThreadPoolExecutor(AT_ONCE)
    futures = {test: threads.submit(play, test) for test in tests}
    threads.shutdown(wait=False)
    return futures


def _name(test_name):
    words = re.sub("[^a-z0-9]+", "-", test_name.lower().removeprefix("test_"))
    return f"{words[:28].strip('-')}-{hashlib.sha256(test_name.encode()).hexdigest()[:4]}"
