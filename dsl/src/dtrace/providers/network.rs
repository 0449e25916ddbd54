//! The `ip`, `tcp` and `udp` providers. `$it` is a packet, as `probes/dtrace/network.bt` makes one.

use super::stable::{Argument, Provider, Source, at, probe};

const fn sent(when: &'static str) -> Source {
    at("rt:net_dev_queue", "sent_packet(args.skb)", when)
}

const fn received(when: &'static str) -> Source {
    at("rt:netif_receive_skb", "received_packet(args.skb)", when)
}

const fn changed(when: &'static str) -> Source {
    at("rt:inet_sock_set_state", "packet_to(args.sk)", when)
}

const PACKET: Argument = Argument("pktinfo_t", "$it");
const CONNECTION: Argument = Argument("csinfo_t", "$it");
const HEADER: Argument = Argument("ipinfo_t", "$it");

const SEGMENT: &[Argument] = &[
    PACKET,
    CONNECTION,
    HEADER,
    Argument("tcpsinfo_t", "$it"),
    Argument("tcpinfo_t", "$it"),
];

#[rustfmt::skip]
pub const TCP: Provider = Provider {
    name: "tcp",
    probes: &[
        probe("state-change", &[changed("$it.protocol == 6 && args.oldstate != args.newstate")], &[
            PACKET,
            CONNECTION,
            HEADER,
            Argument("tcpsinfo_t", "$it"),
            Argument("tcpinfo_t", "$it"),
            Argument("tcplsinfo_t", "args.oldstate"),
        ]),
        probe("connect-request", &[sent("is_first_syn($it)")], SEGMENT),
        probe("connect-established", &[changed("is_established_after($it, TCP_STATE_SYN_SENT)")], SEGMENT),
        probe("connect-refused", &[at("rt:tcp_receive_reset", "packet_to(args.sk)", "$it.state == TCP_STATE_SYN_SENT")], SEGMENT),
        probe("accept-established", &[changed("is_established_after($it, TCP_STATE_SYN_RECEIVED)")], SEGMENT),
        probe("accept-refused", &[sent("is_refusal($it)")], SEGMENT),
        probe("send", &[sent("$it.protocol == 6")], SEGMENT),
        probe("receive", &[received("$it.protocol == 6")], SEGMENT),
    ],
    lacks: &[],
};

const DATAGRAM: &[Argument] = &[
    PACKET,
    CONNECTION,
    HEADER,
    Argument("udpsinfo_t", "$it"),
    Argument("udpinfo_t", "$it"),
];

pub const UDP: Provider = Provider {
    name: "udp",
    probes: &[
        probe("send", &[sent("$it.protocol == 17")], DATAGRAM),
        probe("receive", &[received("$it.protocol == 17")], DATAGRAM),
    ],
    lacks: &[],
};

const ON_THE_WIRE: &[Argument] = &[
    PACKET,
    CONNECTION,
    HEADER,
    Argument("ifinfo_t", "$it"),
    Argument("ipv4info_t", "$it"),
    Argument("ipv6info_t", "$it"),
];

pub const IP: Provider = Provider {
    name: "ip",
    probes: &[
        probe("send", &[sent("$it.version != 0")], ON_THE_WIRE),
        probe("receive", &[received("$it.version != 0")], ON_THE_WIRE),
    ],
    lacks: &[(
        "drop-in drop-out",
        "Linux does not say in which direction it drops a packet. See t:skb:kfree_skb.",
    )],
};
