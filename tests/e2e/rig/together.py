"""Stories mostly wait, so those of one module play at the same time, on one cluster under one scaler.

A test that takes only the `story` fixture, and parameters, is started in a thread when the module's first test is due.
Each is still a test of its own, with its own verdict, and can be run alone.
"""

import hashlib
import re
import time
from concurrent.futures import ThreadPoolExecutor


def start_all(cluster, tests):
    """Start the tests, and return their futures by test."""
    threads, futures = ThreadPoolExecutor(len(tests)), {}
    for test in tests:
        parameters = test.callspec.params if hasattr(test, "callspec") else {}
        futures[test] = threads.submit(test.function, cluster.story(_name(test.name)), **parameters)
        time.sleep(0.1)
    threads.shutdown(wait=False)
    return futures


def _name(test_name):
    words = re.sub("[^a-z0-9]+", "-", test_name.lower().removeprefix("test_"))
    return f"{words[:28].strip('-')}-{hashlib.sha256(test_name.encode()).hexdigest()[:4]}"
