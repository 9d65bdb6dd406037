//! Changes a file's mode, times or length on a job's behalf, if the file is in one of the job's folders.
//!
//! Landlock has no rule for modes and times, and none for truncation before Linux 6.2.

use std::path::PathBuf;

use libc::{AT_FDCWD, c_int};
use rustix::fs::{AtFlags, CWD, Mode, OFlags, Timespec, Timestamps, UTIME_NOW};
use rustix::io::{Errno, Result};

use super::caller::{Caller, PinnedFile};
use super::filter::FCHMODAT2;
use super::kernel::Reply;

enum Change {
    Mode(u64),
    Times(Timestamps),
    Length(u64),
}

fn by_path(caller: &Caller<'_>, folder: c_int, pointer: u64, flags: c_int) -> Result<PinnedFile> {
    let path = caller.read_path(pointer)?;
    if path.is_empty() && flags & libc::AT_EMPTY_PATH == 0 {
        return Err(Errno::NOENT);
    }
    caller.pin(folder, &path, flags & libc::AT_SYMLINK_NOFOLLOW == 0)
}

/// Finds the file of a call that sets times. In those calls, a null path means the descriptor itself.
fn by_optional_path(caller: &Caller<'_>, flags: c_int) -> Result<PinnedFile> {
    match caller.arguments[1] {
        0 => caller.pin(caller.int(0), b"", true),
        path => by_path(caller, caller.int(0), path, flags),
    }
}

/// Reads the access and modification times. Each is a number of seconds, followed by a fraction in steps of `unit`
/// nanoseconds if `unit` is given.
fn times(caller: &Caller<'_>, pointer: u64, unit: Option<i64>) -> Result<Change> {
    let read = |position: u64| {
        let length = if unit.is_some() { 2 } else { 1 };
        if pointer == 0 {
            return Ok::<_, Errno>(Timespec { tv_sec: 0, tv_nsec: UTIME_NOW });
        }
        let words = caller.read_words(pointer.wrapping_add(8 * length * position), length as usize)?;
        Ok(Timespec { tv_sec: words[0] as i64, tv_nsec: unit.map_or(0, |unit| unit.saturating_mul(words[1] as i64)) })
    };
    Ok(Change::Times(Timestamps { last_access: read(0)?, last_modification: read(1)? }))
}

fn read_request(caller: &Caller<'_>) -> Result<(PinnedFile, Change)> {
    let [first, second, third, ..] = caller.arguments;
    Ok(match caller.call {
        libc::SYS_fchmod => (caller.pin(caller.int(0), b"", true)?, Change::Mode(second)),
        libc::SYS_fchmodat => (by_path(caller, caller.int(0), second, 0)?, Change::Mode(third)),
        FCHMODAT2 => (by_path(caller, caller.int(0), second, caller.int(3))?, Change::Mode(third)),
        libc::SYS_utimensat => (by_optional_path(caller, caller.int(3))?, times(caller, third, Some(1))?),
        libc::SYS_truncate => (by_path(caller, AT_FDCWD, first, 0)?, Change::Length(second)),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_chmod => (by_path(caller, AT_FDCWD, first, 0)?, Change::Mode(second)),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_utime => (by_path(caller, AT_FDCWD, first, 0)?, times(caller, second, None)?),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_utimes => (by_path(caller, AT_FDCWD, first, 0)?, times(caller, second, Some(1000))?),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_futimesat => (by_optional_path(caller, 0)?, times(caller, third, Some(1000))?),
        _ => return Err(Errno::NOSYS),
    })
}

pub(super) fn change(caller: &Caller<'_>, writable: &[PathBuf]) -> Result<Reply> {
    let (file, change) = read_request(caller)?;
    let (location, handle) = (file.location()?, file.handle());
    // A pipe or a socket has a description instead of an absolute path, and may always be changed.
    if location.is_absolute() && !writable.iter().any(|folder| location.starts_with(folder)) {
        // `touch /dev/null` is harmless and common enough in scripts, so it succeeds without effect.
        let is_harmless = matches!(change, Change::Times(_)) && location.as_os_str() == "/dev/null";
        return if is_harmless { Ok(Reply::Return(0)) } else { Err(Errno::PERM) };
    }
    match change {
        Change::Mode(mode) => rustix::fs::chmod(handle, Mode::from_raw_mode(mode as u32 & 0o7777)),
        Change::Times(times) => rustix::fs::utimensat(CWD, handle, &times, AtFlags::empty()),
        Change::Length(length) => {
            let flags = OFlags::WRONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
            rustix::fs::ftruncate(rustix::fs::open(handle, flags, Mode::empty())?, length)
        }
    }?;
    Ok(Reply::Return(0))
}
