"""Reads each export of FOLDER/run.ftr with its consumer's schema or parser."""

import collections
import json
import re
import subprocess
import sys
from xml.etree import ElementTree

import jsonschema
from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace, TrackEvent

cli, folder, schema = sys.argv[1:]
AWKWARD = "ft_stacks:'<a href=\"x\">&;\\n</a>'/0"


def run(*arguments):
    return subprocess.run(arguments, check=True, stdout=subprocess.PIPE).stdout


def export(name, trace="run"):
    return run(cli, "export", "--to", name, "-o", "-", f"{folder}/{trace}.ftr")


def saved(name, trace):
    with open(f"{folder}/{trace}.{name}", "wb") as file:
        file.write(export(name, trace))
    return file.name


def check_pprof(trace, rows):
    report = run("go", "tool", "pprof", "-top", "-unit=ns", "-nodefraction=0", "-symbolize=none", saved("pprof", trace))
    for row in rows:
        line = rf"(?m)% +{row['total_ns']}ns +[\d.]+% +{re.escape(row['name'])}$"
        assert re.search(line, report.decode()), (line, report)


rows = json.loads(run(cli, "top", "--json", f"{folder}/run.ftr"))["rows"]
own = {row["name"]: row["own_ns"] for row in rows}
assert AWKWARD in own, own

stacks = [line.rsplit(" ", 1) for line in export("folded").decode().splitlines()]
assert sum(int(weight) for _, weight in stacks) == sum(own.values())
assert any(AWKWARD.replace(";", "\\x{3B}") in stack.split(";") for stack, _ in stacks)

speedscope = json.loads(export("speedscope"))
with open(schema, encoding="utf-8") as file:
    jsonschema.validate(speedscope, json.load(file))
assert sum(speedscope["profiles"][0]["weights"]) == sum(own.values())
assert {"name": AWKWARD} in speedscope["shared"]["frames"]

check_pprof("run", [row for row in rows if row["name"] == "shop:request/1"])

for inclusive, key in ("no", "own_ns"), ("yes", "total_ns"):
    report = run("callgrind_annotate", "--threshold=100", "--auto=no", f"--inclusive={inclusive}", saved("callgrind", "run"))
    for row in rows:
        line = rf"(?m)^ *{row[key]:,} .*:{re.escape(row['name'])}$"
        assert re.search(line, report.decode()), (line, report)

flame = ElementTree.fromstring(run(cli, "flame", "--syntax", "erlang", "-o", "-", f"{folder}/run.ftr"))
assert any(AWKWARD.replace(";", "\\x{3B}") in title.text for title in flame.findall(".//{*}title"))
assert not flame.findall(".//{*}a")
run(cli, "memory", "-o", f"{folder}/memory.svg", f"{folder}/run.ftr")
assert any("audit_log" in text.text for text in ElementTree.parse(f"{folder}/memory.svg").findall(".//{*}text"))

trace = Trace.FromString(export("perfetto"))
size = trace.ByteSize()
trace.DiscardUnknownFields()
assert trace.ByteSize() == size, "a field is not in Perfetto's schema"
tracks = {p.track_descriptor.uuid: p.track_descriptor for p in trace.packet if p.HasField("track_descriptor")}
names = {name.iid: name.name for packet in trace.packet for name in packet.interned_data.event_names}
events = [packet.track_event for packet in trace.packet if packet.HasField("track_event")]
depths = collections.Counter()
for event in events:
    assert event.track_uuid in tracks
    depths[event.track_uuid] += {TrackEvent.TYPE_SLICE_BEGIN: 1, TrackEvent.TYPE_SLICE_END: -1}.get(event.type, 0)
    assert depths[event.track_uuid] >= 0
assert not any(depths.values())
shown = collections.Counter(event.name or names.get(event.name_iid) for event in events)
assert (shown["shop:request/1"], shown[AWKWARD], shown["mark done"]) == (10, 1, 1), shown
assert shown["running"] and shown["minor gc"]
arrows = {flow for event in events for flow in event.terminating_flow_ids}
assert len(arrows) == 30 and arrows <= {flow for event in events for flow in event.flow_ids}
assert "table audit_log" in {tracks[e.track_uuid].name for e in events if e.type == TrackEvent.TYPE_COUNTER}

sampled = json.loads(run(cli, "top", "--json", f"{folder}/sampled.ftr"))
hot = [row for row in sampled["rows"] if row["name"] in ("ft_sick:hot/1", "ft_sick:worker/0")]
assert len(hot) == 2, sampled
check_pprof("sampled", hot)
speedscope = json.loads(export("speedscope", "sampled"))
with open(schema, encoding="utf-8") as file:
    jsonschema.validate(speedscope, json.load(file))
assert sum(speedscope["profiles"][0]["weights"]) == sampled["cpu_ns"]
report = run("callgrind_annotate", "--threshold=100", "--auto=no", saved("callgrind", "sampled")).decode()
assert re.search(rf"(?m)^ *{sampled['cpu_ns']:,} .*PROGRAM TOTALS", report), report
assert re.search(rf"(?m)^ *{hot[0]['own_ns']:,} .*:ft_sick:hot/1$", report), report
trace = Trace.FromString(export("perfetto", "sampled"))
marks = collections.Counter(packet.track_event.name for packet in trace.packet)
assert marks["ft_sick:hot/1"] == hot[0]["samples"], marks
assert any(packet.track_descriptor.name.startswith("mailbox sick_blocked") for packet in trace.packet)
print("Every export was accepted.")
