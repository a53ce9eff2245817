"""Prints, as JSON, what Perfetto's own messages make of a trace, or DuckDB of a Parquet file."""

import json
import sys
from collections import defaultdict
from pathlib import Path


def parquet(path):
    import duckdb

    table = duckdb.read_parquet(path)
    rows = table.select("epoch_us(time), monotonic_ns, device, sweep, register, value").fetchall()
    return {"types": dict(zip(table.columns, map(str, table.types))), "rows": rows}


def perfetto(path):
    from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace, TrackEvent

    trace = Trace.FromString(Path(path).read_bytes())
    size = trace.ByteSize()
    trace.DiscardUnknownFields()
    assert trace.ByteSize() == size, "the trace has fields that Perfetto does not know"
    tracks, begun, counters, events = {}, {}, defaultdict(list), []
    for packet in trace.packet:
        assert packet.trusted_packet_sequence_id
        if packet.HasField("track_descriptor"):
            track = packet.track_descriptor
            assert not track.HasField("parent_uuid") or track.parent_uuid in tracks
            assert tracks.setdefault(track.uuid, track) == track
        elif packet.HasField("track_event"):
            event, at = packet.track_event, packet.timestamp
            track = tracks[event.track_uuid]
            assert track.HasField("counter") == (event.type == TrackEvent.TYPE_COUNTER)
            if event.type == TrackEvent.TYPE_COUNTER:
                value = getattr(event, event.WhichOneof("counter_value_field"))
                counters[track.name].append((at, min(int(value), 2**64 - 1)))
            elif event.type == TrackEvent.TYPE_SLICE_END:
                begun.pop(track.uuid)["end"] = at
            else:
                facts = {fact.name: fact.string_value for fact in event.debug_annotations}
                events.append({"track": track.name, "name": event.name, "at": at, "facts": facts})
                if event.type == TrackEvent.TYPE_SLICE_BEGIN:
                    assert begun.setdefault(track.uuid, events[-1]) is events[-1]
    assert not begun, "a slice has no end"
    return {"counters": counters, "events": events}


if __name__ == "__main__":
    json.dump([(parquet if path.endswith(".parquet") else perfetto)(path) for path in sys.argv[1:]], sys.stdout)
