import socket
from pathlib import Path

import pytest


@pytest.fixture
def stored(stored_format, tmp_path):
    """Copy the fixtures of ``stored_format`` to the working directory, and fill in placeholders."""
    source = Path(__file__).parent / f"format{stored_format}"
    for path in filter(Path.is_file, source.rglob("*")):
        content = path.read_bytes()
        if path.suffix != ".safetensors":
            content = content.replace(b"<HERE>", bytes(tmp_path.resolve()))
            content = content.replace(b"<HOST>", socket.gethostname().encode())
        copy = tmp_path / path.relative_to(source)
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(content)
