"""chain SECONDS THREADS: each thread spends three quarters of its time under hot, and a quarter
under cold. Between the two, it looks for a file. At the end it prints how many rounds were done."""
import os
import sys
import threading
import time

rounds: list[int] = []


def spin(count: int) -> int:
    x = 1
    for i in range(count):
        x = (x * 31 + i) & 0xFFFF
    return x


def hot() -> None:
    for _ in range(3):
        spin(5000)


def cold() -> None:
    spin(5000)


def look() -> bool:
    return os.access("/no-such-file", os.F_OK)


def middle() -> None:
    hot()
    look()
    cold()


def outer() -> None:
    middle()


def main(start: threading.Event) -> None:
    start.wait()
    done = 0
    while time.monotonic() < end:
        outer()
        done += 1
    rounds.append(done)


started = threading.Event()
others = [threading.Thread(target=main, args=[started]) for _ in range(int(sys.argv[2]) - 1)]
for thread in others:
    thread.start()
end = time.monotonic() + float(sys.argv[1])
print("ready", flush=True)
started.set()
main(started)
for thread in others:
    thread.join()
print(sum(rounds))
