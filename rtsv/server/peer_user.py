"""The user at the other end of a loopback TCP connection. The kernel knows it, so a local client needs no token."""

import asyncio
import contextlib
import os
import socket
import struct
import sys

import psutil

type Address = tuple[str, int]

# From Linux's <linux/netlink.h>, <linux/sock_diag.h> and <linux/inet_diag.h>.
_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST = 4, 20, 1
_ALL_STATES, _NO_COOKIE = 2**32 - 1, 2**64 - 1
_REQUEST = struct.Struct("=IHH8x BB2xI 4s16s16s4xQ")  # nlmsghdr, inet_diag_req_v2 and its inet_diag_sockid
_RESPONSE = struct.Struct("=4xH10x 4x4s44x12xII")  # of nlmsghdr and inet_diag_msg: the type, ports, uid and inode


def get_socket_uid(local: Address, remote: Address) -> int | None:
    """Return the uid that owns the open Linux TCP socket from `local` to `remote`, or None if there is none.

    This is one hash lookup. Reading /proc/net/tcp, as psutil does, lists every socket of the machine.
    """
    if sys.platform != "linux":
        return None
    family, ports = socket.AF_INET6 if ":" in local[0] else socket.AF_INET, struct.pack("!HH", local[1], remote[1])
    hosts = (socket.inet_pton(family, host) for host, _ in (local, remote))
    header = _REQUEST.size, _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST
    with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG) as netlink:
        netlink.send(_REQUEST.pack(*header, family, socket.IPPROTO_TCP, _ALL_STATES, ports, *hosts, _NO_COOKIE))
        message_type, found_ports, uid, inode = _RESPONSE.unpack_from(netlink.recv(4096).ljust(_RESPONSE.size, b"\0"))
    # Without an exact match the kernel returns a listening socket. A closed socket has no inode, and may report uid 0.
    return uid if message_type == _SOCK_DIAG_BY_FAMILY and found_ports == ports and inode else None


def has_own_process_with_socket(local: Address, remote: Address) -> bool:
    """Return whether a process of this process's user holds the TCP socket from `local` to `remote`."""
    username = psutil.Process().username()
    for process in psutil.process_iter(["username"]):
        with contextlib.suppress(psutil.Error):
            connections = process.net_connections("tcp") if process.info["username"] == username else ()
            if any((connection.laddr, connection.raddr) == (local, remote) for connection in connections):
                return True
    return False


async def is_own_user(transport: asyncio.BaseTransport | None) -> bool:
    """Return whether the peer of `transport` runs as the server's user, or on Linux as root, who can read the store."""
    addresses = [transport and transport.get_extra_info(name) for name in ("peername", "sockname")]
    peer, server = (address and address[:2] for address in addresses)
    if not peer or not server:
        return False
    if sys.platform != "linux":
        return await asyncio.to_thread(has_own_process_with_socket, peer, server)
    try:
        return get_socket_uid(peer, server) in (os.geteuid(), 0)
    except OSError:  # a sandbox forbids netlink sockets, so the user is unknown
        return False
