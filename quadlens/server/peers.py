"""Whether the other end of a loopback connection belongs to this account."""

import os
import socket
import struct
import sys
from contextlib import suppress

import psutil

type Endpoint = tuple[str, int]

# From Linux's <linux/sock_diag.h> and <linux/inet_diag.h>
_NETLINK_SOCK_DIAG = 4
_SOCK_DIAG_BY_FAMILY = 20
_REQUEST_FLAG = 1
_ANY = 0xFFFFFFFF
_QUESTION = struct.Struct("=IHH8x BB2xI 4s16s16s4xII")  # nlmsghdr, inet_diag_req_v2, inet_diag_sockid
_ANSWER = struct.Struct("=4xH10x 4x4s44x 12xII")  # nlmsghdr's type, and inet_diag_msg's ports, uid and inode


def is_ours(client: Endpoint, server: Endpoint) -> bool:
    """Whether this account holds the client's socket. False where the system will not tell."""
    with suppress(OSError):
        return _ask_linux(client, server)
    return _search_processes(client, server)


def _ask_linux(client: Endpoint, server: Endpoint) -> bool:
    """Look the socket up as `ss` does, which takes microseconds. Raises `OSError` if the kernel cannot."""
    if sys.platform != "linux":
        raise OSError("not Linux")
    family = socket.AF_INET6 if ":" in client[0] else socket.AF_INET
    ports = struct.pack("!HH", client[1], server[1])
    hosts = (socket.inet_pton(family, host) for host, _ in (client, server))
    header = _QUESTION.size, _SOCK_DIAG_BY_FAMILY, _REQUEST_FLAG
    with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG) as kernel:
        kernel.send(_QUESTION.pack(*header, family, socket.IPPROTO_TCP, _ANY, ports, *hosts, _ANY, _ANY))
        answer = kernel.recv(1024)
    if len(answer) < _ANSWER.size or (found := _ANSWER.unpack_from(answer))[0] != _SOCK_DIAG_BY_FAMILY:
        raise OSError("the kernel knows no such socket, or was built without this lookup")
    _, found_ports, uid, inode = found
    # Failing a connection, the kernel offers a listener on the client's port. A closed socket has uid 0 and no inode.
    return bool(found_ports == ports and inode and uid == os.geteuid())


def _search_processes(client: Endpoint, server: Endpoint) -> bool:
    """Look through this account's processes, the newest first, since a command such as curl has just started."""
    account = psutil.Process().username()
    ours = [each for each in psutil.process_iter(["username"]) if each.info["username"] == account]
    for process in reversed(ours):
        with suppress(psutil.Error, OSError):
            if any(
                (_plain(one.laddr), _plain(one.raddr)) == (client, server) for one in process.net_connections("tcp")
            ):
                return True
    return False


def _plain(end: Endpoint | tuple[()]) -> Endpoint | None:
    """Spell an IPv4 address as the server sees it, also where a client such as Java holds it in an IPv6 socket."""
    return (end[0].removeprefix("::ffff:"), end[1]) if end else None
