"""Prints each call path that Hatchet finds in a profile: rank, thread, path, calls and inclusive time."""

import sys

import hatchet

component = sys.argv[2]
frame = hatchet.GraphFrame.from_timemory(sys.argv[1]).dataframe.reset_index()
for _, row in frame[frame["count"] > 0].iterrows():
    path = "/".join(node.frame["name"] for node in row["node"].paths()[0])
    print(row["rank"], row.get("thread", 0), path, int(row["count"]), row[f"sum.{component} (inc)"])
