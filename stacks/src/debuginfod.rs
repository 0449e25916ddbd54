//! Downloads from debuginfod servers, with the settings and the cache of elfutils' client.

use std::env;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::download::{Failure, download};

/// Seconds in which a server must start to answer, unless `DEBUGINFOD_TIMEOUT` says otherwise.
const DEFAULT_TIMEOUT: u32 = 10;

#[derive(Debug, Clone)]
pub struct Debuginfod {
    servers: Arc<[Server]>,
    cache: PathBuf,
    timeout: u32,
}

#[derive(Debug)]
struct Server {
    url: String,
    /// A server that is down costs one timeout, not one for each file.
    unreachable: AtomicBool,
}

impl Debuginfod {
    pub fn from_environment() -> Option<Self> {
        let server = |url: &str| Server {
            url: url.trim_end_matches('/').into(),
            unreachable: AtomicBool::new(false),
        };
        let urls = env::var("DEBUGINFOD_URLS").ok()?;
        let servers: Arc<[_]> = urls.split_whitespace().map(server).collect();
        let directory = |name| {
            env::var_os(name)
                .filter(|value| !value.is_empty())
                .map(PathBuf::from)
        };
        let cache = directory("DEBUGINFOD_CACHE_PATH").or_else(|| {
            let caches =
                directory("XDG_CACHE_HOME").or_else(|| Some(directory("HOME")?.join(".cache")));
            Some(caches?.join("debuginfod_client"))
        })?;
        let timeout = env::var("DEBUGINFOD_TIMEOUT")
            .ok()
            .and_then(|text| text.parse().ok());
        let timeout = timeout.unwrap_or(DEFAULT_TIMEOUT);
        (!servers.is_empty()).then_some(Self {
            servers,
            cache,
            timeout,
        })
    }

    /// The cached debug file for a build id in hexadecimal.
    pub fn fetch(&self, build_id: &str) -> Option<PathBuf> {
        let directory = self.cache.join(build_id);
        let path = directory.join("debuginfo");
        // elfutils records a miss as an empty file.
        if fs::metadata(&path).is_ok_and(|file| file.len() > 0) {
            return Some(path);
        }
        fs::create_dir_all(&directory).ok()?;
        let partial = directory.join(format!("debuginfo.{}", std::process::id()));
        let mut servers = self
            .servers
            .iter()
            .filter(|server| !server.unreachable.load(Relaxed));
        if servers.any(|server| self.download(server, build_id, &partial)) {
            return fs::rename(&partial, &path).ok().map(|()| path);
        }
        let _ = fs::remove_file(partial);
        let _ = fs::remove_dir(directory);
        None
    }

    fn download(&self, server: &Server, build_id: &str, to: &Path) -> bool {
        let url = format!("{}/buildid/{build_id}/debuginfo", server.url);
        let outcome = download(&url, None, self.timeout, to);
        let is_down = matches!(outcome, Err(Failure::Unreachable(_)));
        server.unreachable.store(is_down, Relaxed);
        outcome.is_ok()
    }
}
