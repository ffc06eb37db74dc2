"""The logical clock of RAES records, which would differ between runs if they carried wall time."""

from datetime import datetime, timedelta

_ORIGIN = datetime(1970, 1, 1)


def logical_time(sequence_number: int, step: int) -> str:
    """RFC 3339 text in which the day counts episodes of the lineage and the microsecond counts steps."""
    moment = _ORIGIN + timedelta(days=sequence_number, microseconds=step)
    return moment.isoformat(timespec="microseconds") + "Z"
