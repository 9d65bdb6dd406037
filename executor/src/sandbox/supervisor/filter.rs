//! The seccomp filter, which decides which of a job's system calls go to the supervisor and which fail at once.

use std::mem::offset_of;

use libc::{c_int, c_long, seccomp_data, sock_filter};

#[cfg(target_arch = "x86_64")]
const NATIVE_ABI: u32 = 0xc000_003e;
#[cfg(target_arch = "aarch64")]
const NATIVE_ABI: u32 = 0xc000_00b7;
/// The calls of the x32 ABI have this bit set in their number.
const X32: u32 = 0x4000_0000;

/// These three calls have the same numbers on every architecture, but libc does not define them for all.
pub(super) const FCHMODAT2: c_long = 452;
const SETXATTRAT: c_long = 463;
const REMOVEXATTRAT: c_long = 466;

const ALLOW: u32 = libc::SECCOMP_RET_ALLOW;
const NOTIFY: u32 = libc::SECCOMP_RET_USER_NOTIF;

const fn fail(errno: c_int) -> u32 {
    libc::SECCOMP_RET_ERRNO | errno as u32
}

/// A condition that is true if 32 bits of an argument, under `mask`, equal `value`.
#[derive(Clone, Copy)]
struct Condition {
    offset: usize,
    mask: u32,
    value: u32,
}

/// Tests the lower half of the argument, which is all that the kernel reads of an `int`.
fn masked(argument: usize, mask: c_int, value: c_int) -> Condition {
    Condition { offset: offset_of!(seccomp_data, args) + 8 * argument, mask: mask as u32, value: value as u32 }
}

fn equals(argument: usize, value: c_int) -> Condition {
    masked(argument, -1, value)
}

fn has_flag(argument: usize, flag: c_int) -> Condition {
    masked(argument, flag, flag)
}

fn is_null(argument: usize) -> [Condition; 2] {
    let lower = equals(argument, 0);
    [lower, Condition { offset: lower.offset + 4, ..lower }]
}

fn instruction(code: u32, k: u32, if_true: usize, if_false: usize) -> sock_filter {
    sock_filter { code: code as u16, jt: if_true as u8, jf: if_false as u8, k }
}

fn load(offset: usize) -> sock_filter {
    instruction(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, offset as u32, 0, 0)
}

fn skip_unless(value: u32, count: usize) -> sock_filter {
    instruction(libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K, value, 0, count)
}

fn end_with(action: u32) -> sock_filter {
    instruction(libc::BPF_RET | libc::BPF_K, action, 0, 0)
}

/// A list of rules, of which the first that matches decides. Between rules, the register holds the call's number.
struct Filter(Vec<sock_filter>);

impl Filter {
    /// Starts a filter that refuses other ABIs. They number their calls differently, and would get past every rule.
    fn for_native_abi() -> Self {
        Self(vec![
            load(offset_of!(seccomp_data, arch)),
            instruction(libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K, NATIVE_ABI, 1, 0),
            end_with(libc::SECCOMP_RET_KILL_PROCESS),
            load(offset_of!(seccomp_data, nr)),
            instruction(libc::BPF_JMP | libc::BPF_JGE | libc::BPF_K, X32, 0, 1),
            end_with(fail(libc::ENOSYS)),
        ])
    }

    fn rule(&mut self, call: c_long, conditions: &[Condition], action: u32) {
        self.0.push(skip_unless(call as u32, 3 * conditions.len() + 2));
        for (position, condition) in conditions.iter().enumerate() {
            let mask = instruction(libc::BPF_ALU | libc::BPF_AND | libc::BPF_K, condition.mask, 0, 0);
            let rest = 3 * (conditions.len() - position - 1) + 1;
            self.0.extend([load(condition.offset), mask, skip_unless(condition.value, rest)]);
        }
        self.0.extend([end_with(action), load(offset_of!(seccomp_data, nr))]);
    }

    fn always(&mut self, calls: &[c_long], action: u32) {
        calls.iter().for_each(|&call| self.rule(call, &[], action));
    }

    /// Allows only the sockets whose destinations the supervisor understands.
    fn limit_sockets(&mut self, allowed: u32) {
        self.rule(libc::SYS_socket, &[equals(0, libc::AF_UNIX)], allowed);
        // Programs use a routing socket to list the machine's own addresses.
        self.rule(libc::SYS_socket, &[equals(0, libc::AF_NETLINK), equals(2, libc::NETLINK_ROUTE)], allowed);
        for (family, ping) in [(libc::AF_INET, libc::IPPROTO_ICMP), (libc::AF_INET6, libc::IPPROTO_ICMPV6)] {
            let (stream, datagram) = (libc::SOCK_STREAM, libc::SOCK_DGRAM);
            for (kind, protocol) in [
                (stream, 0),
                (stream, libc::IPPROTO_TCP),
                (datagram, 0),
                (datagram, libc::IPPROTO_UDP),
                (datagram, ping),
            ] {
                self.rule(libc::SYS_socket, &[equals(0, family), masked(1, 0xf, kind), equals(2, protocol)], allowed);
            }
            self.rule(libc::SYS_socket, &[equals(0, family)], fail(libc::EPROTONOSUPPORT));
        }
        self.rule(libc::SYS_socketpair, &[equals(0, libc::AF_UNIX)], ALLOW);
        self.always(&[libc::SYS_socket, libc::SYS_socketpair], fail(libc::EAFNOSUPPORT));
    }

    fn guard_destinations(&mut self) {
        // TCP Fast Open connects without `connect`.
        for (call, flags) in [(libc::SYS_sendto, 3), (libc::SYS_sendmsg, 2), (libc::SYS_sendmmsg, 3)] {
            self.rule(call, &[has_flag(flags, libc::MSG_FASTOPEN)], fail(libc::EOPNOTSUPP));
        }
        self.rule(libc::SYS_sendto, &is_null(4), ALLOW);
        self.always(&[libc::SYS_connect, libc::SYS_sendto, libc::SYS_sendmsg, libc::SYS_sendmmsg], NOTIFY);
        // These options defer the connection, swap the protocol, or route packets through another address.
        for (level, option) in [
            (libc::IPPROTO_TCP, libc::TCP_FASTOPEN_CONNECT),
            (libc::IPPROTO_TCP, libc::TCP_ULP),
            (libc::IPPROTO_IP, libc::IP_OPTIONS),
            (libc::IPPROTO_IPV6, libc::IPV6_RTHDR),
            (libc::IPPROTO_IPV6, libc::IPV6_2292PKTOPTIONS),
        ] {
            self.rule(libc::SYS_setsockopt, &[equals(1, level), equals(2, option)], fail(libc::ENOPROTOOPT));
        }
    }

    fn keep_supervised(&mut self) {
        // Operations that are submitted through io_uring bypass seccomp.
        let io_uring = [libc::SYS_io_uring_setup, libc::SYS_io_uring_enter, libc::SYS_io_uring_register];
        self.always(&io_uring, fail(libc::ENOSYS));
        // Once the supervisor is dead, the kernel would let a job listen for its own calls and approve them.
        self.rule(
            libc::SYS_seccomp,
            &[has_flag(1, libc::SECCOMP_FILTER_FLAG_NEW_LISTENER as c_int)],
            fail(libc::EBUSY),
        );
        // Programs such as ssh-agent make their memory unreadable, and the supervisor would then fail all their
        // connections. Let the call succeed without effect.
        self.rule(libc::SYS_prctl, &[equals(0, libc::PR_SET_DUMPABLE), equals(1, 0)], fail(0));
    }

    /// Keeps processes from sharing their descriptors, so that only a process's own threads can change them.
    fn forbid_shared_descriptors(&mut self) {
        let flags = masked(0, libc::CLONE_FILES | libc::CLONE_THREAD, libc::CLONE_FILES);
        self.rule(libc::SYS_clone, &[flags], fail(libc::EPERM));
        // A filter cannot read the flags of `clone3`. Programs fall back on `clone` when it is missing.
        self.always(&[libc::SYS_clone3], fail(libc::ENOSYS));
    }

    /// Covers what Landlock does not: modes, times and extended attributes, and before Linux 6.2 truncation.
    fn guard_files(&mut self) {
        self.always(
            &[libc::SYS_fchmod, libc::SYS_fchmodat, FCHMODAT2, libc::SYS_utimensat, libc::SYS_truncate],
            NOTIFY,
        );
        // Refuse extended attributes, because an access control list can set the mode. To programs, this error looks
        // like a file system without extended attributes.
        let set = [libc::SYS_setxattr, libc::SYS_lsetxattr, libc::SYS_fsetxattr, SETXATTRAT];
        let remove = [libc::SYS_removexattr, libc::SYS_lremovexattr, libc::SYS_fremovexattr, REMOVEXATTRAT];
        self.always(&[set, remove].concat(), fail(libc::EOPNOTSUPP));
        self.always(&[libc::SYS_openat2], fail(libc::ENOSYS));
        self.forbid_truncating_without_writing(libc::SYS_openat, 2);
        #[cfg(target_arch = "x86_64")]
        {
            self.always(&[libc::SYS_chmod, libc::SYS_utime, libc::SYS_utimes, libc::SYS_futimesat], NOTIFY);
            self.forbid_truncating_without_writing(libc::SYS_open, 1);
        }
    }

    fn forbid_truncating_without_writing(&mut self, call: c_long, flags: usize) {
        for mode in [libc::O_RDONLY, libc::O_ACCMODE] {
            self.rule(
                call,
                &[masked(flags, libc::O_ACCMODE | libc::O_TRUNC, mode | libc::O_TRUNC)],
                fail(libc::EACCES),
            );
        }
    }
}

/// With `creates_sockets`, the supervisor answers `socket` too. With `guards_files`, it answers changes to files.
pub(super) fn build(creates_sockets: bool, guards_files: bool) -> Vec<sock_filter> {
    let mut filter = Filter::for_native_abi();
    filter.limit_sockets(if creates_sockets { NOTIFY } else { ALLOW });
    filter.guard_destinations();
    filter.keep_supervised();
    if creates_sockets {
        filter.forbid_shared_descriptors();
    }
    if guards_files {
        filter.guard_files();
    }
    filter.0.push(end_with(ALLOW));
    filter.0
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs the filter as the kernel would, so that no call has to be made.
    fn action(filter: &[sock_filter], abi: u32, call: c_long, arguments: &[i64]) -> u32 {
        let mut words = vec![call as u32, abi, 0, 0];
        words.extend(arguments.iter().chain(&[0; 6]).flat_map(|&it| [it as u32, (it >> 32) as u32]));
        let (mut register, mut position) = (0, 0);
        loop {
            let sock_filter { code, jt, jf, k } = filter[position];
            position += 1;
            match u32::from(code) {
                libc::BPF_RET => return k,
                libc::BPF_ABS => register = words[k as usize / 4],
                code if code == libc::BPF_ALU | libc::BPF_AND => register &= k,
                code if code == libc::BPF_JMP | libc::BPF_JEQ => {
                    position += usize::from(if register == k { jt } else { jf })
                }
                code if code == libc::BPF_JMP | libc::BPF_JGE => {
                    position += usize::from(if register >= k { jt } else { jf })
                }
                code => panic!("{code} is not an instruction that the filter uses"),
            }
        }
    }

    #[test]
    fn every_way_to_name_a_destination_is_supervised_or_fails() {
        use libc::*;
        let filter = build(false, false);
        let cases: &[(c_long, &[c_int], u32)] = &[
            (SYS_read, &[], ALLOW),
            (SYS_fchmodat, &[], ALLOW),
            (SYS_connect, &[], NOTIFY),
            (SYS_sendto, &[3, 1, 1, 0, 0], ALLOW),
            (SYS_sendto, &[3, 1, 1, 0, 8], NOTIFY),
            (SYS_sendmsg, &[], NOTIFY),
            (SYS_sendmmsg, &[], NOTIFY),
            (SYS_sendto, &[3, 1, 1, MSG_FASTOPEN | MSG_NOSIGNAL], fail(EOPNOTSUPP)),
            (SYS_sendmsg, &[3, 1, MSG_FASTOPEN], fail(EOPNOTSUPP)),
            (SYS_sendmmsg, &[3, 1, 1, MSG_FASTOPEN], fail(EOPNOTSUPP)),
            (SYS_setsockopt, &[3, IPPROTO_TCP, TCP_FASTOPEN_CONNECT], fail(ENOPROTOOPT)),
            (SYS_setsockopt, &[3, IPPROTO_IP, IP_OPTIONS], fail(ENOPROTOOPT)),
            (SYS_setsockopt, &[3, IPPROTO_TCP, TCP_NODELAY], ALLOW),
            (SYS_socket, &[AF_INET6, SOCK_STREAM | SOCK_CLOEXEC, 0], ALLOW),
            (SYS_socket, &[AF_INET, SOCK_DGRAM, IPPROTO_UDP], ALLOW),
            (SYS_socket, &[AF_INET, SOCK_STREAM, IPPROTO_MPTCP], fail(EPROTONOSUPPORT)),
            (SYS_socket, &[AF_INET, SOCK_STREAM, IPPROTO_SCTP], fail(EPROTONOSUPPORT)),
            (SYS_socket, &[AF_INET, SOCK_SEQPACKET, 0], fail(EPROTONOSUPPORT)),
            (SYS_socket, &[AF_INET, SOCK_RAW, IPPROTO_TCP], fail(EPROTONOSUPPORT)),
            (SYS_socket, &[AF_VSOCK, SOCK_STREAM, 0], fail(EAFNOSUPPORT)),
            (SYS_socket, &[AF_PACKET, SOCK_DGRAM, 0], fail(EAFNOSUPPORT)),
            (SYS_socket, &[AF_NETLINK, SOCK_RAW, NETLINK_ROUTE], ALLOW),
            (SYS_socket, &[AF_NETLINK, SOCK_RAW, NETLINK_USERSOCK], fail(EAFNOSUPPORT)),
            (SYS_socketpair, &[AF_TIPC], fail(EAFNOSUPPORT)),
            (SYS_io_uring_setup, &[], fail(ENOSYS)),
            (SYS_seccomp, &[1, SECCOMP_FILTER_FLAG_NEW_LISTENER as c_int], fail(EBUSY)),
            (SYS_seccomp, &[1, 0], ALLOW),
            (SYS_connect | c_long::from(X32), &[], fail(ENOSYS)),
        ];
        for (call, arguments, expected) in cases {
            let arguments = Vec::from_iter(arguments.iter().map(|&it| i64::from(it)));
            assert_eq!(action(&filter, NATIVE_ABI, *call, &arguments), *expected, "call {call} with {arguments:?}");
        }
        // A pointer is not null just because its lower half is zero, and the upper half of an `int` is ignored.
        assert_eq!(action(&filter, NATIVE_ABI, SYS_sendto, &[3, 1, 1, 0, 1 << 32]), NOTIFY);
        let option = [3, 1 << 32 | i64::from(IPPROTO_IP), IP_OPTIONS.into()];
        assert_eq!(action(&filter, NATIVE_ABI, SYS_setsockopt, &option), fail(ENOPROTOOPT));
        let i386 = 0x4000_0003;
        assert_eq!(action(&filter, i386, SYS_read, &[]), SECCOMP_RET_KILL_PROCESS);
    }

    #[test]
    fn in_a_container_the_filter_also_covers_new_sockets_and_files() {
        use libc::*;
        let action =
            |call, arguments: [c_int; 3]| action(&build(true, true), NATIVE_ABI, call, &arguments.map(i64::from));
        assert_eq!(action(SYS_socket, [AF_UNIX, SOCK_STREAM, 0]), NOTIFY);
        assert_eq!(action(SYS_clone, [CLONE_FILES, 0, 0]), fail(EPERM));
        assert_eq!(action(SYS_clone, [CLONE_FILES | CLONE_THREAD | CLONE_VM, 0, 0]), ALLOW);
        assert_eq!(action(SYS_fchmodat, [0; 3]), NOTIFY);
        assert_eq!(action(SYS_openat, [AT_FDCWD, 1, O_RDONLY | O_TRUNC]), fail(EACCES));
        assert_eq!(action(SYS_openat, [AT_FDCWD, 1, O_WRONLY | O_TRUNC]), ALLOW);
    }
}
