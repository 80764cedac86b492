"""Shows a source's position, and a batch's input range, in the source's own terms."""

import json
from collections.abc import Mapping
from itertools import chain

from tailrace.checkpoint.records import Blob, Json, Position, Slice
from tailrace.connectors.files.marks import FileRange, Mark


def position_terms(position: Position, files: Mapping[Blob, bytes], blocks: list[int]) -> Json:
    """Kafka offsets have the form that `startingOffsets` takes."""
    match position.value:
        case {"ids": _, "next": dict(topics)}:
            return {
                name: {str(n): at for n, at in enumerate(each)} for name, each in topics.items()
            }
        case {"marks": list(recent)}:
            stored = chain(*(json.loads(files[blob]) for blob in position.blobs), recent)
            marks = [mark for mark in (Mark(*each) for each in stored) if not mark.is_former]
            read = {mark.key: mark.offset for mark in marks}
            last = {"lastFile": marks[-1].key, "lastOffset": marks[-1].offset} if marks else {}
            return {"files": len(read), "bytes": sum(read.values()), **last}
        case {"stream": _, "shards": dict(shards)}:
            return {name: sequence_number for name, (sequence_number, _) in shards.items()}
        case {"rate": _, "next": value}:
            return {"nextValue": value}
        case {"next": int(number)} if blocks:
            return {"nextBlock": number, "unreadBlocks": sum(each >= number for each in blocks)}
        case {"zero_ms": _, "time_ms": time_ms}:
            return {"timeMs": time_ms}
    return position.value


def slice_terms(part: Slice) -> Json:
    """A range includes its start and excludes its end."""
    match part.ranges:
        case {"ids": _, "read": list(ranges)}:
            return {f"{topic}-{partition}": span for topic, partition, *span in ranges}
        case {"files": list(files)}:
            return {
                each.mark.key: [each.start, each.mark.offset] for each in map(FileRange.load, files)
            }
        case {"blocks": _, "records": records}:
            return {"records": records}
        case {"rate": _, "next": start, "end": end}:
            return {"values": [start, end]}
        case {"start": start, "end": end}:
            return {"start": start, "end": end}
        case {"time_ms": time_ms}:
            return {"timeMs": time_ms}
    return part.ranges
