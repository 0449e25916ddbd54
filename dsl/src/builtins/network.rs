//! Network addresses, sockets and packets.

use std::net::IpAddr;

use super::{Builtin, Call};
use crate::check::{Checker, Place, Result, Value};
use crate::ir::{Action, BinaryOp, Data, Input, Leaf, Op, Shape, Word};
use crate::probe::ProbeKind;
use crate::types::{Clock, Int, Type};

const AF_INET: u64 = 2;
const AF_INET6: u64 = 10;
const LONGEST_PACKET: u32 = 16 << 10;

pub(super) const BUILTINS: &[Builtin] = &[
    Builtin {
        names: &["ntop"],
        arity: 1..=2,
        doc: "
            inet ntop([int family, ]address)

            An IP address, for printing or as a key. `address` is in network order: an integer, or
            an array of 4 or 16 bytes. The family follows from its size unless it is given.

            > begin { print(ntop(0x0100007f)); }
            < 127.0.0.1
        ",
        lower: internet_address,
    },
    Builtin {
        names: &["pton"],
        arity: 1..=1,
        doc: r#"
            uint8[4] pton(string ipv4)
            uint8[16] pton(string ipv6)

            The bytes of a literal IP address, in network order.

            > begin { print(pton("10.0.0.1")); print(ntop(pton("::1"))); }
            < [10,0,0,1]
            < ::1
        "#,
        lower: |c, call| {
            let text = c.literal_text(&call[0], &call.role("address"))?;
            let bytes = match text.parse().map_err(|_| {
                c.error(format!(
                    "pton() expects a valid IPv4/IPv6 address, got {text}"
                ))
            })? {
                IpAddr::V4(address) => address.octets().to_vec(),
                IpAddr::V6(address) => address.octets().to_vec(),
            };
            let ty = Type::Array(Type::Int(Int::U8).into(), bytes.len() as u32);
            Ok(Value::data(ty, Data::Const(c.code.constant(&bytes))))
        },
    },
    Builtin {
        names: &["macaddr"],
        arity: 1..=1,
        doc: "
            macaddr_t macaddr(address)

            A MAC address, for printing or as a key, from an array of 6 bytes or a pointer to them.
        ",
        lower: |c, call| {
            let source = c.operand(&call[0])?;
            if matches!(source.ty, Type::Array(_, 1..)) && source.ty.size() < 6 {
                return Err(c.error("macaddr() argument must be at least 6 bytes in size"));
            }
            let (src, _) = super::strings::bytes(c, call, source, Word::Imm(6))?;
            Ok(Value::data(
                Type::MacAddress,
                Data::Buf(c.code.fill(Shape::Block(6), |dst| Op::Assign { dst, src })),
            ))
        },
    },
    Builtin {
        names: &["socket_cookie"],
        arity: 1..=1,
        doc: "
            uint64 socket_cookie(struct sock *socket)

            A number that identifies a socket for its whole life. The socket must be an argument of
            an fentry, fexit or raw tracepoint probe.
        ",
        lower: |c, call| {
            use ProbeKind::{Fentry, Fexit, Iterator, RawTracepoint};
            if !matches!(c.point()?.kind, Fentry | Fexit | Iterator | RawTracepoint) {
                return Err(c.error("socket_cookie() can only be used in fentry, fexit, iter and rawtracepoint probes"));
            }
            let value = c.value(&call[0])?;
            let socket = value
                .as_word()
                .filter(|_| value.ty.to_string() == "struct sock *");
            let socket = socket.ok_or_else(|| {
                c.error(format!(
                    "socket_cookie() only supports 'struct sock *' as the argument ('{}' provided)",
                    value.ty
                ))
            })?;
            Ok(Value::word(
                Type::U64,
                c.code.compute(|dst| Op::SocketCookie { dst, socket }),
            ))
        },
    },
    Builtin {
        names: &["__packet"],
        arity: 4..=4,
        doc: "",
        lower: |c, call| {
            let file = c.literal_text(&call[0], "The file of skboutput()")?;
            let mut words = [Word::Imm(0); 3];
            for (word, argument) in words.iter_mut().zip(&call.arguments[1..]) {
                *word = c.scalar(argument, "An argument of skboutput()")?.0;
            }
            let [address, captured, whole] = words;
            let data = c.read_bytes(
                Place::at(crate::ir::Space::Kernel, address),
                Shape::Bytes(LONGEST_PACKET),
                captured,
            );
            let time = c.code.input(Input::Time(Clock::Boot));
            let values = [
                Value::word(Type::U64, time),
                Value::word(Type::U64, whole),
                Value::data(Type::Buffer(LONGEST_PACKET), data),
            ];
            super::output::send(c, Action::Packet(file), &values)
        },
    },
];

fn internet_address(c: &mut Checker, call: &Call) -> Result<Value> {
    let last = call.arguments.len() - 1;
    let family = (last > 0)
        .then(|| c.scalar(&call[0], &call.role("family")))
        .transpose()?;
    let value = c.operand(&call[last])?;
    let (place, size) = match (value.place(), value.as_scalar(), &value.ty) {
        (Some(place), _, ty) => (place, ty.size()),
        (_, Some((word, _)), Type::Int(_)) => (
            Place::in_copy(Data::Buf(c.image(&Value::word(Type::U32, word))?)),
            4,
        ),
        (_, _, Type::String(size @ (5 | 17))) => {
            (Place::in_copy(Data::Buf(c.image(&value)?)), size - 1)
        }
        (_, _, ty) => {
            return Err(c.error(format!(
                "ntop() expects an integer or array argument, got {ty}"
            )));
        }
    };
    let implied = match size {
        4 => AF_INET,
        16 => AF_INET6,
        _ => return Err(c.error("ntop() argument must be 4 or 16 bytes in size")),
    };
    let family = family.map_or(Word::Imm(implied), |(word, _)| word);
    // Bytes past an IPv4 address must not make equal addresses differ as keys.
    let is_short = c.code.with(BinaryOp::Eq, family, AF_INET);
    let length = c
        .code
        .select(is_short, Word::Imm(4), Word::Imm(size.into()));
    let bytes = c.read_bytes(place, Shape::Bytes(16), length);
    Ok(Value::of_leaves(
        Type::Inet,
        [Leaf::Word(family), Leaf::Data(bytes)],
    ))
}
