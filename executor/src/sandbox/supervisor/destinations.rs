//! Checks the address in a job's `connect` or send, and reports each refusal in the run's log.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::io::{self, Write};
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

use libc::c_int;
use rustix::io::{Errno, Result};

use super::caller::{Caller, PinnedFile};
use crate::sandbox::network::{self, Machine, Policy};
use crate::sandbox::processes::sockets_of_job;

/// The most refusals that one command reports, so that a port scan does not fill the log.
const MAX_REPORTS: usize = 50;
/// The C library tries these sockets by itself and works without them, so their refusal is not reported.
const NAME_SERVICES: [&str; 3] = ["/run/nscd", "/run/systemd/resolve", "/run/systemd/userdb"];

/// The supervisor's own copy of an address that has been allowed.
#[derive(Default)]
pub(super) struct Destination {
    pub address: Vec<u8>,
    /// The Unix socket that `address` leads to.
    _file: Option<PinnedFile>,
}

pub(super) struct Destinations {
    policy: Policy,
    /// The folders in which the job may connect to Unix sockets. It is `None` without Landlock, where the job may
    /// connect to any socket that it can see.
    socket_folders: Option<Vec<PathBuf>>,
    /// Every address that each name has resolved to, because DNS may answer the job and the supervisor differently.
    answers: Mutex<HashMap<String, HashSet<IpAddr>>>,
    reported: Mutex<HashSet<String>>,
}

impl Machine for Destinations {
    fn resolv_conf(&self) -> String {
        String::from_utf8_lossy(&fs::read("/etc/resolv.conf").unwrap_or_default()).into_owned()
    }

    fn addresses_of(&self, host: &str) -> Vec<IpAddr> {
        let found = (host, 0).to_socket_addrs().into_iter().flatten().map(|address| address.ip());
        let mut answers = self.answers.lock().unwrap_or_else(PoisonError::into_inner);
        let known = answers.entry(host.to_owned()).or_default();
        known.extend(found);
        known.iter().copied().collect()
    }
}

pub(super) fn family_of(address: &[u8]) -> Option<c_int> {
    address.first_chunk().map(|&bytes| u16::from_ne_bytes(bytes).into())
}

/// Reads a `sockaddr_in` or a `sockaddr_in6`. Any other family is an error, because UDP treats `AF_UNSPEC` as IPv4.
fn internet_address(address: &[u8]) -> Result<SocketAddr> {
    fn field<const N: usize>(address: &[u8], offset: usize) -> Result<[u8; N]> {
        address.get(offset..).and_then(<[u8]>::first_chunk).copied().ok_or(Errno::INVAL)
    }
    let ip = match family_of(address) {
        Some(libc::AF_INET) => IpAddr::from(field::<4>(address, 4)?),
        Some(libc::AF_INET6) => IpAddr::from(field::<16>(address, 8)?),
        _ => return Err(Errno::AFNOSUPPORT),
    };
    Ok(SocketAddr::new(ip.to_canonical(), u16::from_be_bytes(field(address, 2)?)))
}

/// Returns the inodes of the sockets with the abstract name `name`, which begins with a zero byte. `table` is the
/// content of `/proc/net/unix`.
fn sockets_named(table: &[u8], name: &[u8]) -> Vec<u64> {
    let printed = name.iter().map(|&byte| if byte == 0 { b'@' } else { byte });
    let ending = Vec::from_iter([b' '].into_iter().chain(printed));
    let rows = table.split(|&byte| byte == b'\n').filter_map(|row| row.strip_suffix(&ending[..]));
    let inodes = rows.filter_map(|row| str::from_utf8(row).ok()?.split_whitespace().nth(6)?.parse().ok());
    // A connection that has not been accepted yet has no inode.
    inodes.filter(|&inode| inode != 0).collect()
}

impl Destinations {
    pub fn new(policy: Policy, socket_folders: Option<Vec<PathBuf>>) -> Self {
        Self { policy, socket_folders, answers: Mutex::default(), reported: Mutex::default() }
    }

    /// Writes the line to the shim's standard error, once. That is part of the command's output, so the executor masks
    /// the line and logs it in order.
    pub fn report(&self, line: String) {
        let mut reported = self.reported.lock().unwrap_or_else(PoisonError::into_inner);
        if reported.len() < MAX_REPORTS && reported.insert(line.clone()) {
            let last = if reported.len() == MAX_REPORTS { " Further refusals are not listed." } else { "" };
            // Use a single write, or the engine's output could land in the middle of the line.
            _ = io::stderr().write_all(format!("{line}{last}\n").as_bytes());
        }
    }

    /// Checks an address. `family` is the socket's own family, which decides how the kernel reads the address.
    pub fn check(&self, caller: &Caller<'_>, family: c_int, address: Vec<u8>) -> Result<Destination> {
        match family {
            libc::AF_INET | libc::AF_INET6 => self.check_internet(internet_address(&address)?)?,
            libc::AF_UNIX if family_of(&address) != Some(libc::AF_UNIX) || address.len() < 3 => {
                return Err(Errno::INVAL);
            }
            libc::AF_UNIX if address[2] == 0 => self.check_abstract(&address[2..])?,
            libc::AF_UNIX => return self.check_path(caller, &address[2..]),
            libc::AF_NETLINK => {}
            _ => return Err(Errno::AFNOSUPPORT),
        }
        Ok(Destination { address, _file: None })
    }

    fn check_internet(&self, to: SocketAddr) -> Result<()> {
        self.policy.check(to, self).map_err(|refused| {
            if !self.policy.is_sorting_probe(to, self) {
                self.report(network::explain(to, &refused));
            }
            Errno::PERM
        })
    }

    /// Allows an abstract socket only if the job owns it. Abstract names belong to the network namespace, which the job
    /// shares with the machine.
    fn check_abstract(&self, name: &[u8]) -> Result<()> {
        let named = sockets_named(&fs::read("/proc/net/unix").unwrap_or_default(), name);
        if named.is_empty() {
            return Err(Errno::CONNREFUSED);
        }
        let own = sockets_of_job();
        if named.iter().all(|inode| own.contains(inode)) {
            return Ok(());
        }
        self.report(format!(
            "Furrow refused a connection to the abstract Unix socket @{}, which is not the job's own. \
             To let jobs reach it, start the executor with --job-network host and without Landlock.",
            name[1..].escape_ascii()
        ));
        Err(Errno::PERM)
    }

    fn check_path(&self, caller: &Caller<'_>, path: &[u8]) -> Result<Destination> {
        let file = caller.pin(libc::AT_FDCWD, path.split(|&byte| byte == 0).next().unwrap_or(path), true)?;
        if let Some(folders) = &self.socket_folders {
            let location = file.location()?;
            if !folders.iter().any(|folder| location.starts_with(folder)) {
                if !NAME_SERVICES.iter().any(|folder| location.starts_with(folder)) {
                    self.report(format!(
                        "Furrow refused a connection to the Unix socket {location:?}. \
                         To let jobs reach it, name it in the executor's --pass-path."
                    ));
                }
                return Err(Errno::ACCESS);
            }
        }
        let address = [&(libc::AF_UNIX as u16).to_ne_bytes(), file.handle().as_os_str().as_bytes()].concat();
        Ok(Destination { address, _file: Some(file) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_read_as_the_kernel_reads_it() {
        let read = |family: c_int, rest: &[u8]| {
            internet_address(&[&(family as u16).to_ne_bytes()[..], &[0, 80], rest].concat()).map(|it| it.to_string())
        };
        let mapped = [&[0; 14][..], &[255, 255, 127, 0, 0, 2]].concat();
        assert_eq!(read(libc::AF_INET, &[127, 0, 0, 2]).unwrap(), "127.0.0.2:80");
        assert_eq!(read(libc::AF_INET6, &mapped).unwrap(), "127.0.0.2:80");
        assert_eq!(read(libc::AF_INET6, &mapped[..19]), Err(Errno::INVAL));
        assert_eq!(read(libc::AF_UNSPEC, &[127, 0, 0, 2]), Err(Errno::AFNOSUPPORT));
    }

    #[test]
    fn an_abstract_name_is_matched_whole() {
        let row = |inode, name| format!("0000: 00000002 00000000 00010000 0001 01 {inode:5} {name}\n");
        let table = [row(11, "@bus"), row(0, "@bus"), row(12, "@bus2"), row(13, "/run/bus"), row(14, "@a@b")].concat();
        assert_eq!(sockets_named(table.as_bytes(), b"\0bus"), [11]);
        assert_eq!(sockets_named(table.as_bytes(), b"\0a\0b"), [14]);
        assert!(sockets_named(table.as_bytes(), b"\0bu").is_empty());
    }
}
