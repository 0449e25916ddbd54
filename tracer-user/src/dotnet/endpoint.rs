//! The `address` of a socket's events, which .NET spells as a list of bytes:
//! `InterNetwork:16:{0,80,127,0,0,1,0,0,0,0,0,0,0,0}`.

use std::net::{IpAddr, SocketAddr};

pub const PROVIDER: &str = "System.Net.Sockets";
pub const FIELD: &str = "address";

/// Rewrites the text as `127.0.0.1:80`, or as a path. Anything else stays as it is.
pub fn respell(text: &mut Vec<u8>) {
    if let Some(plain) = str::from_utf8(text).ok().and_then(plain) {
        *text = plain;
    }
}

fn plain(text: &str) -> Option<Vec<u8>> {
    let (family, rest) = text.split_once(':')?;
    let numbers = rest.split_once('{')?.1.strip_suffix('}')?.split(',');
    let bytes: Vec<u8> = numbers.map(|it| it.parse().ok()).collect::<Option<_>>()?;
    let (port, rest) = bytes.split_first_chunk()?;
    let address = match family {
        "InterNetwork" => IpAddr::from(*rest.first_chunk::<4>()?),
        "InterNetworkV6" => IpAddr::from(*rest.get(4..)?.first_chunk::<16>()?),
        "Unix" => return Some(bytes.into_iter().filter(|&byte| byte != 0).collect()),
        _ => return None,
    };
    let endpoint = SocketAddr::new(address.to_canonical(), u16::from_be_bytes(*port));
    Some(endpoint.to_string().into())
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_family_reads_as_usual() {
        for (given, expected) in [
            (
                "InterNetwork:16:{1,187,10,0,0,7,0,0,0,0,0,0,0,0}",
                "10.0.0.7:443",
            ),
            (
                "InterNetworkV6:28:{0,80,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,1,0,0,0,0}",
                "[::1]:80",
            ),
            ("Unix:7:{47,114,117,110,0}", "/run"),
            ("InterNetwork:3:{1}", "InterNetwork:3:{1}"),
            ("example.org:80", "example.org:80"),
        ] {
            let mut text = given.into();
            super::respell(&mut text);
            assert_eq!(text, expected.as_bytes());
        }
    }
}
