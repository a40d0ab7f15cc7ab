"""Threads count words from a queue, and a pool compresses pages without the interpreter's lock."""

import queue
import threading
import zlib
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

pages = [" ".join(f"word{page * n % 997}" for n in range(2000)) for page in range(200)]
waiting, counts = queue.Queue(8), Counter()
lock, started = threading.Lock(), threading.Event()


def count_words():
    started.wait()
    while (page := waiting.get()) is not None:
        mine = Counter(page.split())
        with lock:
            counts.update(mine)


counters = [threading.Thread(target=count_words) for _ in range(3)]
for counter in counters:
    counter.start()
started.set()
for page in pages + [None] * len(counters):
    waiting.put(page)
with ThreadPoolExecutor(3) as pool:
    packed = sum(pool.map(lambda page: len(zlib.compress(page.encode())), pages))
for counter in counters:
    counter.join()
assert sum(counts.values()) == 2000 * len(pages)
print(packed)
