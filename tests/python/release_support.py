"""What earlier releases made and documented, as `tools/freeze_release.py` stored it."""

import tarfile

from tools.freeze_release import FOLDER

RELEASES = sorted(FOLDER.glob("*.tar.xz"))


def release_name(archive):
    return archive.name.partition(".")[0]


def unpack(archive, folder):
    with tarfile.open(archive) as stored:
        stored.extractall(folder, filter="data")
    return folder
