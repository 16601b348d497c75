"""What people look at: the live page, the report, the video and the other exports of a run."""
