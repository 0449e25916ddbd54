"""Calls chdir("/mark/LABEL") from many kinds of place, and prints Python's own traceback for each:
the label and the frames, with bars between. It starts when it has read a line."""
import asyncio
import os
import sys
import threading
from collections.abc import Iterator
from types import FrameType
from typing import Optional


def report(label: str) -> str:
    frames = [label]
    frame: Optional[FrameType] = sys._getframe(1)
    while frame:
        name = getattr(frame.f_code, "co_qualname", frame.f_code.co_name)
        frames.append(f"{name}@{frame.f_code.co_filename}:{frame.f_lineno}")
        frame = frame.f_back
    with printing:
        print("|".join(frames), flush=True)
    return "/mark/" + label


def mark(label: str) -> int:
    try:
        os.chdir(report(label))
    except OSError:
        pass
    return 0


class Shop:
    def __init__(self) -> None:
        mark("constructor")

    def items(self) -> Iterator[int]:
        yield mark("generator")


async def fetch() -> None:
    await asyncio.sleep(0)
    mark("coroutine")


async def serve() -> None:
    await fetch()


def größe_测试() -> None:
    mark("unicode")


def descend(depth: int) -> int:
    return descend(depth - 1) if depth else mark("deep")


def in_thread(number: int) -> None:
    together.wait()
    mark(f"thread{number}")


printing, together = threading.Lock(), threading.Barrier(20)
print("ready", flush=True)
sys.stdin.readline()
shop = Shop()
for _ in range(100):
    list(shop.items())
sorted([1], key=lambda _: mark("callback"))
asyncio.run(serve())
größe_测试()
descend(400)
exec(compile("x = len('')\n\n" * 3000 + "mark('long')", "/long.py", "exec"))
for number in range(50):
    # Each is freed, and the next takes its memory.
    exec(compile(f"mark('made{number}')", f"/made{number}.py", "exec"))
threads = [threading.Thread(target=in_thread, args=[number]) for number in range(20)]
for thread in threads:
    thread.start()
for thread in threads:
    thread.join()
if os.fork() == 0:
    os._exit(mark("forked"))
os.wait()
