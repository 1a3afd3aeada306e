"""A freshly installed Debian with sshd and sudo and no Python, in a chroot that answers on a loopback port.

It shares this machine's network, for apt and pip. Its /proc/sys is read-only and its PCI bus is a folder of ours.
"""

import configparser
import fcntl
import os
import re
import shlex
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path
from urllib.parse import urlsplit

from tests.support.lab import run
from tests.support.waiting import wait_for

SUITE = "bookworm"
CACHE = Path("/var/tmp/ringlab-debootstrap")
USER = "trainer"

_PIP_CONFIGS = ("/etc/xdg/pip/pip.conf", "/etc/pip.conf", "~/.config/pip/pip.conf")
_BOOT = """
root=$1 port=$2; shift 2
mount --bind "$root" "$root"; cd "$root"
mount -t proc proc proc; mount --bind -o ro proc/sys proc/sys
mount -t sysfs -o ro sysfs sys; [ ! -d sys/bus/pci/devices ] || mount --bind pci sys/bus/pci/devices
mount -t tmpfs -o mode=755 none dev; mkdir dev/shm dev/pts; mount -t tmpfs none dev/shm
mount -t devpts -o newinstance none dev/pts; ln -s pts/ptmx dev/ptmx; ln -s /proc/self/fd dev/fd
cp -a /dev/null /dev/zero /dev/random /dev/urandom /dev/tty dev/
for path; do
    if [ -d "$path" ]; then mkdir -p ".$path"; else mkdir -p ".${path%/*}"; touch ".$path"; fi
    mount --bind -o ro "$path" ".$path"
done
hostname bare; mkdir -p run/sshd
chroot . /usr/sbin/sshd -D -p "$port" -o ListenAddress=127.0.0.1 -E /sshd.log -o UsePAM=no &
wait
"""


def _mirror():
    """Use the mirror that this machine does, if it is a Debian."""
    listed = run("apt-get", "indextargets", "--format", "$(REPO_URI)", "Origin: Debian", "Label: Debian").split()
    return listed[:1]


def _installed_tree():
    CACHE.mkdir(exist_ok=True)
    with (CACHE / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (CACHE / SUITE).exists():
            partial = Path(tempfile.mkdtemp(dir=CACHE))
            partial.chmod(0o755)
            options = ("--variant=minbase", "--include=openssh-server,sudo")
            run("unshare", "--mount", "debootstrap", *options, SUITE, partial, *_mirror())
            partial.rename(CACHE / SUITE)
    return CACHE / SUITE


def _pip_settings():
    """Return this machine's pip settings as one file, and the local paths that they name."""
    settings = configparser.ConfigParser(interpolation=None)
    settings.read_dict({"global": {"compile": "false"}})  # Python compiles what it imports, which is little of torch.
    settings.read(map(os.path.expanduser, _PIP_CONFIGS))
    names = ("INDEX_URL", "EXTRA_INDEX_URL", "FIND_LINKS", "CERT")
    settings["global"].update(
        {n.lower().replace("_", "-"): os.environ[f"PIP_{n}"] for n in names if f"PIP_{n}" in os.environ}
    )
    if certificates := settings["global"].get("cert"):
        settings["global"]["cert"] = "/pip-certificates.pem"
    words = [word for value in settings["global"].values() for word in value.split()]
    # An index on disk links to files beside it.
    paths = {urlsplit(word).path.rstrip("/").removesuffix("/simple") for word in words if re.match("/|file:", word)}
    return settings, certificates, sorted(filter(os.path.exists, paths))


class BareHost:
    def __init__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="ringlab-bare-", dir="/var/tmp"))
        self.root = self.folder / "root"
        self.home = self.root / "home" / USER
        self.ssh_config = self.folder / "config"
        self._process, self._disks = None, []

    def start(self):
        run("cp", "-a", _installed_tree(), self.root)
        self._add_user()
        shutil.copy("/etc/resolv.conf", self.root / "etc/resolv.conf")
        (self.root / "etc/hosts").write_text(Path("/etc/hosts").read_text() + "\n127.0.1.1 bare\n")
        (self.root / "etc/dpkg/dpkg.cfg.d/quick").write_text("force-unsafe-io\n")
        (self.root / "pci").mkdir()
        settings, certificates, paths = _pip_settings()
        with (self.root / "etc/pip.conf").open("w") as file:
            settings.write(file)
        if certificates:
            shutil.copy(certificates, self.root / "pip-certificates.pem")
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        spaces = ("--mount", "--uts", "--pid", "--fork", "--kill-child")
        self._process = subprocess.Popen(["unshare", *spaces, "sh", "-ec", _BOOT, "sh", self.root, str(port), *paths])
        log = self.root / "sshd.log"
        wait_for(lambda: log.exists() and "listening" in log.read_text(), 20)
        self.ssh_config.write_text(
            f"Host bare\n HostName 127.0.0.1\n Port {port}\n User {USER}\n IdentityFile {self.folder}/key\n"
            f" IdentityAgent none\n UserKnownHostsFile {self.folder}/known_hosts\n StrictHostKeyChecking accept-new\n"
        )

    def _add_user(self):
        run("chroot", self.root, "/usr/sbin/useradd", "--create-home", "--shell=/bin/bash", "--password=*", USER)
        run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", self.folder / "key")
        (self.home / ".ssh").mkdir()
        shutil.copy(self.folder / "key.pub", self.home / ".ssh/authorized_keys")
        (self.home / ".bashrc").write_text("echo Welcome; printf 'no newline'\n")
        (self.root / "etc/sudoers.d/cloud").write_text(f"{USER} ALL=(ALL) NOPASSWD: ALL\n")

    def ssh(self, *argv):
        command = "echo; " + shlex.join(map(str, argv))
        result = subprocess.run(
            ["ssh", "-F", self.ssh_config, "bare", command], capture_output=True, text=True, check=False
        )
        return result.returncode, result.stdout.partition("no newline\n")[2]

    def add_disk(self, name):
        """Return a blank disk's device, and the file behind it."""
        image = self.folder / name
        with image.open("wb") as file:
            file.truncate(64 << 20)
        device = run("losetup", "--find", "--show", image).strip()
        self._disks.append(device)
        run("cp", "-a", device, f"/proc/{self._process.pid}/root{self.root}/dev/")
        return device, image

    def stop(self):
        if self._process:
            self._process.kill()
            self._process.wait()
        for device in self._disks:
            run("losetup", "--detach", device)
        shutil.rmtree(self.folder, ignore_errors=True)
