"""Connect a C-arm over OpenIGTLink with nothing but pyigtl, and read the overlay back on the same connection.

guidance serve --patient ct.vtp --source igtl-listen://127.0.0.1:18944 --publish igtl-listen://127.0.0.1:18944
python examples/connect_carm.py run.dcm 18944
"""

import json
import sys
import time

import pyigtl

from guidance.formats.runs import open_run  # stands in for your detector

client = pyigtl.OpenIGTLinkClient("127.0.0.1", int(sys.argv[2]))
client.send_message(pyigtl.StringMessage("Image", device_name="Stop"))  # we have the images already
client.send_message(pyigtl.StringMessage("Points", device_name="Start"))  # pyigtl cannot read POLYDATA

began_s = time.time()
for frame in open_run(sys.argv[1]).frames():
    taken_s = began_s + frame.time_s
    time.sleep(max(taken_s - time.time(), 0))
    client.send_message(pyigtl.StringMessage(json.dumps(frame.geometry.as_map()), device_name="Geometry"), wait=False)
    client.send_message(pyigtl.ImageMessage(frame.pixels[None], timestamp=taken_s, device_name="XA"))

    if message := client.wait_for_message("Guidance", timeout=1):
        guidance = json.loads(message.string)
        table = client.wait_for_message("Points", timeout=1)  # column, row, error95_mm, seen, branch
        points = len(table.image[0]) if table else 0
        print(f"frame {guidance['frame']}: {guidance['state']}, {guidance['reliability']:.2f}, {points} points")
client.stop()
