//! The addresses that the sidecar answers at.

use anyhow::{Result, bail, ensure};
use sonde_server::{Access, Server};

use super::section::Section;

/// One server for each URL of a setting. With none, it is on loopback, and uses TLS if it can.
pub fn bind(root: &Section, key: &str, usual_port: u16, access: &Access) -> Result<Vec<Server>> {
    let Some(urls) = root.text(key) else {
        return Ok(vec![Server::bind(&usual_port.to_string(), access)?]);
    };
    let bind = |url: &str| {
        let mut access = access.clone();
        let (address, port) = match url.split_once("://") {
            Some(("https", rest)) => {
                ensure!(
                    access.tls_cert.is_some(),
                    "{url} needs --tls-cert and --tls-key"
                );
                (rest, 443)
            }
            Some(("http", rest)) => {
                access.tls_cert = None;
                (rest, 80)
            }
            Some(_) => bail!("'{url}' does not start with http:// or https://"),
            None => return Server::bind(url, &access),
        };
        let address = address.trim_end_matches('/');
        let split = address.rsplit_once(':').filter(|_| !address.ends_with(']'));
        let (host, port) = split.map_or((address, port.to_string()), |it| (it.0, it.1.into()));
        let host = match host {
            "*" | "+" => "0.0.0.0",
            "localhost" => "127.0.0.1",
            other => other,
        };
        Server::bind(&format!("{host}:{port}"), &access)
    };
    urls.split(';')
        .map(str::trim)
        .filter(|it| !it.is_empty())
        .map(bind)
        .collect()
}
