"""Subscribe a display. Replace the two prints with your drawing.

python examples/subscribe_display.py zmq://127.0.0.1:5556
"""

import asyncio
import sys

from guidance.client import follow


async def display(url: str) -> None:
    async for current in follow(url):
        if current.overlay and current.anatomy and current.overlay["views"]:
            lines = {
                current.anatomy["branches"][drawn["branch"]]["name"]: drawn["points_px"]  # (n, 2): column, row
                for drawn in current.overlay["views"][0]["branches"]
            }
            print(f"draw {', '.join(lines)} at reliability {current.overlay['reliability']:.2f}", flush=True)
        else:
            print("clear" if current.status else "clear: the server cannot be heard", flush=True)


asyncio.run(display(sys.argv[1]))
