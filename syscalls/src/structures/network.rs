//! Socket addresses, options and messages.

use std::net::{Ipv4Addr, Ipv6Addr};

use super::{INT, fields, word};
use crate::Moment::{Entry, Exit};
use crate::constants::network as c;
use crate::line::{Line, before_terminator, field};
use crate::plan::Extent;
use crate::signature::Word::{Choice, Int, Pointer, Uint};
use crate::signature::{Form, Structure};

const CREDENTIALS: Structure = fields(
    12,
    &[
        word("pid", 0, 4, Int),
        word("uid", 4, 4, Uint),
        word("gid", 8, 4, Uint),
    ],
);
const LINGER: Structure = fields(
    8,
    &[word("l_onoff", 0, 4, Int), word("l_linger", 4, 4, Int)],
);

pub fn address_at(line: &mut Line, address: u64, length: usize) -> Option<()> {
    let bytes = line
        .memory
        .bytes(Exit, address, length.min(Extent::LONGEST_ADDRESS))?;
    let (family, rest) = bytes.split_first_chunk()?;
    let family = u16::from_ne_bytes(*family);
    line.push("{sa_family=");
    line.word(Choice(c::FAMILY), family.into());
    let port = (field(rest, 0, 2) as u16).swap_bytes();
    match (family.into(), rest) {
        (_, []) => {}
        (libc::AF_UNIX, [0, name @ ..]) => {
            line.push(", sun_path=@");
            line.quoted(name);
        }
        (libc::AF_UNIX, path) => {
            line.push(", sun_path=");
            line.quoted(before_terminator(path));
        }
        (libc::AF_INET, &[_, _, a, b, c, d, ..]) => {
            write!(
                line,
                ", sin_port=htons({port}), sin_addr=inet_addr(\"{}\")",
                Ipv4Addr::new(a, b, c, d)
            );
        }
        (libc::AF_INET6, _) if rest.len() >= 22 => {
            let host = Ipv6Addr::from(<[u8; 16]>::try_from(&rest[6..22]).ok()?);
            let flow = (field(rest, 2, 4) as u32).swap_bytes();
            write!(
                line,
                ", sin6_port=htons({port}), sin6_flowinfo=htonl({flow}), "
            );
            write!(
                line,
                "inet_pton(AF_INET6, \"{host}\", &sin6_addr), sin6_scope_id={}",
                field(rest, 22, 4)
            );
        }
        (libc::AF_NETLINK, _) => match (field(rest, 2, 4) as i32, field(rest, 6, 4)) {
            (pid, 0) => write!(line, ", nl_pid={pid}, nl_groups=00000000"),
            (pid, groups) => write!(line, ", nl_pid={pid}, nl_groups={groups:#08x}"),
        },
        _ => {
            line.push(", sa_data=");
            line.quoted(rest);
        }
    }
    line.push("}");
    Some(())
}

/// The third argument of `socket` depends on the first.
pub fn protocol(line: &mut Line, protocol: u64) {
    let names = match line.call.arguments[0] as i32 {
        libc::AF_INET | libc::AF_INET6 => c::IP_PROTOCOL,
        libc::AF_NETLINK => c::NETLINK_PROTOCOL,
        _ => &[],
    };
    line.word(Choice(names), protocol);
}

/// The name of an option depends on the level before it.
pub fn option_name(line: &mut Line, option: u64) {
    let level = c::OPTIONS
        .iter()
        .find(|(level, _)| *level == line.call.arguments[1] as i32);
    line.word(Choice(level.map_or(&[], |(_, names)| names)), option);
}

pub fn option_at(line: &mut Line, address: u64, length: usize) -> Option<()> {
    let bytes = line
        .memory
        .bytes(Exit, address, length.min(Extent::LONGEST_ADDRESS))?;
    let [_, level, option, ..] = line.call.arguments.map(|word| word as i32);
    match (level, option, bytes.len()) {
        (libc::SOL_SOCKET, libc::SO_LINGER, 8) => line.structure(&LINGER, &bytes),
        (libc::SOL_SOCKET, libc::SO_PEERCRED, 12) => line.structure(&CREDENTIALS, &bytes),
        (libc::SOL_SOCKET, libc::SO_ERROR, 4) => {
            match crate::error_name(field(&bytes, 0, 4) as u32) {
                Some(name) => write!(line, "[{name}]"),
                None => line.structure(&INT, &bytes),
            }
        }
        (libc::SOL_SOCKET, libc::SO_TYPE, 4) => {
            line.push("[");
            line.flags(&c::TYPE, field(&bytes, 0, 4));
            line.push("]");
        }
        (_, _, 4) => line.structure(&INT, &bytes),
        _ => line.excerpt(&bytes, length),
    }
    Some(())
}

pub fn message_at(line: &mut Line, address: u64, is_filled: bool) -> Option<()> {
    let header = line.memory.bytes(Exit, address, 56)?;
    let [
        name,
        name_length,
        vectors,
        count,
        control,
        control_length,
        flags,
    ] = [(0, 8), (8, 4), (16, 8), (24, 8), (32, 8), (40, 8), (48, 4)]
        .map(|(at, size)| field(&header, at, size));
    let before = line.memory.bytes(Entry, address, 16).filter(|_| is_filled);
    let room = before.map_or(name_length, |header| field(&header, 8, 4));

    line.push("{msg_name=");
    if name == 0 || address_at(line, name, name_length.min(room) as usize).is_none() {
        line.word(Pointer, name);
    }
    line.push(", msg_namelen=");
    if room != name_length {
        write!(line, "{room} => ");
    }
    write!(line, "{name_length}, msg_iov=");
    if vectors == 0 || line.vectors(vectors, count as usize, is_filled).is_none() {
        line.word(Pointer, vectors);
    }
    write!(line, ", msg_iovlen={count}, ");
    if control_length > 0 {
        line.push("msg_control=");
        match line.memory.bytes(
            Exit,
            control,
            (control_length as usize).min(Extent::LONGEST_ADDRESS),
        ) {
            Some(bytes) => control_messages(line, &bytes),
            None => line.word(Pointer, control),
        }
        line.push(", ");
    }
    write!(line, "msg_controllen={control_length}, msg_flags=");
    line.flags(&c::MESSAGE, flags);
    line.push("}");
    Some(())
}

fn control_messages(line: &mut Line, mut rest: &[u8]) {
    let mut messages = Vec::new();
    while let length @ 16.. = field(rest, 0, 8).min(rest.len() as u64) as usize {
        messages.push(&rest[..length]);
        rest = rest.get(length.next_multiple_of(8)..).unwrap_or_default();
    }
    line.list(&messages, messages.len(), |line, message| {
        let (level, kind, data) = (field(message, 8, 4), field(message, 12, 4), &message[16..]);
        write!(line, "{{cmsg_len={}, cmsg_level=", field(message, 0, 8));
        line.word(Choice(c::LEVEL), level);
        line.push(", cmsg_type=");
        line.word(
            Choice(if level as i32 == libc::SOL_SOCKET {
                c::CONTROL
            } else {
                &[]
            }),
            kind,
        );
        line.push(", cmsg_data=");
        match (level as i32, kind as i32) {
            (libc::SOL_SOCKET, libc::SCM_RIGHTS) => line.structure(
                &Structure {
                    size: 0,
                    form: Form::Repeated(&INT),
                },
                data,
            ),
            (libc::SOL_SOCKET, libc::SCM_CREDENTIALS) => line.structure(&CREDENTIALS, data),
            _ => line.excerpt(data, data.len()),
        }
        line.push("}");
    });
}
