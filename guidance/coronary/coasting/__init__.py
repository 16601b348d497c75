"""Moves the tree by what stays visible when the contrast has gone.

While vessels are seen, each landmark (a patch of the background, or the respiration signal) is regressed on the
heartbeat and breath that they reveal. Afterwards the regression runs backwards, as a measurement for the window. No
landmark needs to be recognised: a catheter turns out to tell of the beat, the diaphragm of the breath, and a rib only
of the table, so the tree follows all three and is drawn to none.
"""
