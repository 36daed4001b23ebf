"""Redraw the pictures of the README and the gallery, by the commands that those pages show."""

import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

DOCS = Path(__file__).parent


def draw_pictures(page: Path, target: Path) -> None:
    text = page.read_text().replace("\\\n", "")
    with tempfile.TemporaryDirectory() as folder:
        for source, name in re.findall(r"^```toml\n(# (\S+)\n.*?)^```", text, re.M | re.S):
            Path(folder, name).write_text(source)
        for line in re.findall(r"^\$ (symdyn .*--plot .*)", text, re.M):
            subprocess.run([sys.executable, "-m", *shlex.split(line)], cwd=folder, check=True)
        target.mkdir(exist_ok=True)
        for picture in Path(folder).glob("*.png"):
            shutil.copy(picture, target)


if __name__ == "__main__":
    draw_pictures(DOCS.parent / "README.md", DOCS)
    draw_pictures(DOCS / "gallery.md", DOCS / "gallery")
