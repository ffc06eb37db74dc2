"""Encodes frames into a video file."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any


def frame_writer(
    path: Path, shape: Sequence[int], fps: float, codec: str, pixel_format: str, options: Sequence[str]
) -> Any:
    """`send` it the bytes of each RGB frame of this shape, and `close` it. `options` are ffmpeg's."""
    import imageio_ffmpeg

    height, width, _ = shape
    writer = imageio_ffmpeg.write_frames(
        f"file:{path}",
        (width, height),
        pix_fmt_out=pixel_format,
        fps=fps,
        quality=None,
        codec=codec,
        macro_block_size=1,
        ffmpeg_log_level="error",
        output_params=list(options),
    )
    writer.send(None)
    return writer


def frames_in(path: Path) -> int:
    """The writer ignores how ffmpeg exits, so only this shows that a full disk has cut a file short."""
    import imageio_ffmpeg

    return int(imageio_ffmpeg.count_frames_and_secs(f"file:{path}")[0])
