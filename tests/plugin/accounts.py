"""Running a command as a real second account, which only root can do."""

import shutil
import subprocess

import pytest

from quadlens.plugin.local.account import is_root

needs_second_account = pytest.mark.skipif(not (is_root() and shutil.which("curl")), reason="needs root and curl")


def run_as(account, *command):
    return subprocess.run(command, user=account, group=account_group(account), extra_groups=[], capture_output=True)


def account_group(account):
    import pwd

    return pwd.getpwnam(account).pw_gid


def curl_as(account, url, *options):
    """Return the status and the body."""
    done = run_as(account, "curl", "--silent", "--noproxy", "*", "--write-out", "%{http_code}", *options, url)
    return int(done.stdout[-3:]), done.stdout[:-3].decode()
