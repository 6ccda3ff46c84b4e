import hashlib
import re
from pathlib import Path

import httpx

LARGEST = 20 * 2**20
SUFFIXES = (".jpg", ".jpeg", ".png", ".gif", ".webp", ".svg")


def download(run):
    """Fetch each launch's picture into pictures/, unless it is there already."""
    folder = run.root / "pictures"
    folder.mkdir(exist_ok=True)
    addresses = set(run.rows("launches")["image"].to_pylist()) - {None}
    samples = {"https://pictures.example.com": httpx.MockTransport(sample)}
    with httpx.Client(follow_redirects=True, timeout=30, mounts=samples) as client:
        for address in sorted(addresses):
            try:
                fetch(client, address, folder)
            except (httpx.HTTPError, httpx.InvalidURL, ValueError) as error:
                run.warn(f"The picture {address} was not downloaded: {error}")


def fetch(client, address, folder):
    url = httpx.URL(address)
    if url.scheme not in ("http", "https"):
        raise ValueError("only http and https are followed.")
    # The name is ours, so an address can neither leave the folder nor overwrite another picture.
    named = Path(re.sub(r"[^a-z0-9.]+", "-", url.path.rpartition("/")[2].lower())[-60:])
    suffix = named.suffix if named.suffix in SUFFIXES else ".img"
    file = folder / f"{hashlib.sha256(address.encode()).hexdigest()[:12]}-{named.stem}{suffix}"
    if file.exists():
        return
    content = bytearray()
    with client.stream("GET", url) as response:
        if response.status_code != 200:
            raise ValueError(f"the server answered {response.status_code}.")
        if response.headers.get("Content-Type", "").startswith("text/"):
            raise ValueError("it is no picture.")
        for block in response.iter_bytes():
            content += block
            if len(content) > LARGEST:
                raise ValueError(f"it is larger than {LARGEST // 2**20} MB.")
    partial = file.with_suffix(".part")
    partial.write_bytes(content)
    partial.replace(file)


def sample(request):
    """Stands in for the host of the sample data's pictures."""
    file = Path("data/pictures", Path(request.url.path).name)
    return httpx.Response(200, content=file.read_bytes()) if file.is_file() else httpx.Response(404)
