"""Reads from the kernel's counters whether a container has used the network.

A container has a network namespace of its own, whose counters start at zero. So they tell of every
program that has run in it, whatever its name.
"""

from collections import Counter

import msgspec

PRINT_COUNTERS = "cat /proc/net/dev /proc/net/snmp /proc/net/snmp6 2>/dev/null"
"""Prints what `read_traffic` takes. A kernel without IPv6 lacks the last file."""

# The kernel sends these by itself when an interface with IPv6 comes up.
_IPV6_HOUSEKEEPING = (
    "Icmp6OutRouterSolicits",
    "Icmp6OutNeighborSolicits",
    "Icmp6OutNeighborAdvertisements",
    "Icmp6OutMLDv2Reports",
)
_FAILED_ATTEMPTS = (
    "IpOutNoRoutes",  # as for the look-up of a name
    "Ip6OutNoRoutes",
    "TcpAttemptFails",  # as for a proxy or a server on the host's loopback
    "UdpNoPorts",  # as for a name server there
    "Udp6NoPorts",
)
_COLUMNS_OF_INTERFACE = 16
_SENT_PACKETS_COLUMN = 9


class Traffic(msgspec.Struct, frozen=True, kw_only=True):
    """What the programs of a container have done on the network so far."""

    went_outside: bool
    """Whether they sent anything past the loopback."""
    was_refused: bool
    """Whether they tried to reach something, and could not."""

    def __or__(self, other: "Traffic") -> "Traffic":
        return Traffic(
            went_outside=self.went_outside or other.went_outside,
            was_refused=self.was_refused or other.was_refused,
        )


def read_traffic(printed: str) -> Traffic:
    """Read the output of PRINT_COUNTERS. Counters that are missing count as traffic."""
    sent_by_interface = _packets_sent(printed)
    counters = _counters(printed)
    if "lo" not in sent_by_interface or "IpOutRequests" not in counters:
        return Traffic(went_outside=True, was_refused=True)

    on_loopback = sent_by_interface.pop("lo")
    # An interface also sends ARP, which is no program's doing, so the IP packets are counted too.
    ip_packets = counters["IpOutRequests"] + counters["Ip6OutRequests"]
    housekeeping = sum(counters[name] for name in _IPV6_HOUSEKEEPING)
    all_accounted_for = ip_packets == on_loopback + housekeeping
    return Traffic(
        went_outside=any(sent_by_interface.values()) and not all_accounted_for,
        was_refused=any(counters[name] for name in _FAILED_ATTEMPTS),
    )


def _packets_sent(printed: str) -> dict[str, int]:
    """Read the rows of /proc/net/dev, each of which is "eth0:" and 16 numbers."""
    sent = {}
    for line in printed.splitlines():
        name, _, rest = line.partition(":")
        columns = rest.split()
        is_interface = name.strip() not in ("Ip", "Icmp", "IcmpMsg", "Tcp", "Udp", "UdpLite")
        if is_interface and len(columns) == _COLUMNS_OF_INTERFACE and columns[0].isdecimal():
            sent[name.strip()] = int(columns[_SENT_PACKETS_COLUMN])
    return sent


def _counters(printed: str) -> Counter[str]:
    """Read /proc/net/snmp and snmp6, under names such as "TcpAttemptFails"."""
    counters: Counter[str] = Counter()
    headings: dict[str, list[str]] = {}
    for words in map(str.split, printed.splitlines()):
        if len(words) == 2 and words[1].isdecimal() and not words[0].endswith(":"):
            counters[words[0]] = int(words[1])  # snmp6 has a line for each counter
        elif words and words[0] not in headings:
            headings[words[0]] = words[1:]  # snmp has a row of names, and then one of numbers
        elif words and words[0].endswith(":"):
            protocol = words[0].removesuffix(":")
            for name, number in zip(headings[words[0]], words[1:], strict=False):
                counters[protocol + name] = int(number)
    return counters
