//! Gives memory back to the system when a server or an executor has become idle.

use std::time::Duration;
use std::{fs, thread};

const PERIOD: Duration = Duration::from_secs(5);
/// A process is idle if it has used fewer ticks than this in a period.
const IDLE_TICKS: u64 = 3;
/// Memory is given back again only after this many ticks of work.
const BUSY_TICKS: u64 = 5;

pub fn release_memory_when_idle() {
    thread::spawn(|| {
        let mut at_release = 0;
        while let Some(before) = used_ticks() {
            thread::sleep(PERIOD);
            if used_ticks() < Some(before + IDLE_TICKS) && before >= at_release + BUSY_TICKS {
                release();
                at_release = before;
            }
        }
    });
}

/// Returns the processor time that this process has used, in hundredths of a second.
fn used_ticks() -> Option<u64> {
    let stat = fs::read_to_string("/proc/self/stat").ok()?;
    // The user time and the system time are the 12th and the 13th field after the program's name.
    stat.rsplit(')').next()?.split_whitespace().skip(11).take(2).map(|ticks| ticks.parse::<u64>().ok()).sum()
}

/// Returns the address and length of each mapping of the program's file that is read-only and has no changed page.
fn unchanged_mappings(smaps: &str, program: &str) -> Vec<(usize, usize)> {
    let (mut found, mut current) = (Vec::new(), None);
    for line in smaps.lines() {
        match Vec::from_iter(line.split_whitespace())[..] {
            // Relocated data is read-only too, but its pages are this process's own. Those may also be in swap.
            ["Anonymous:" | "Swap:", size, _] if size != "0" => current = None,
            ["VmFlags:", ..] => found.extend(current.take()),
            [range, "r-xp" | "r--p", ..] if line.ends_with(program) => {
                let number = |text| usize::from_str_radix(text, 16).ok();
                let bounds = range.split_once('-').and_then(|(start, end)| number(start).zip(number(end)));
                current = bounds.map(|(start, end)| (start, end - start));
            }
            _ => {}
        }
    }
    found
}

/// Frees the heap's unused pages, and unmaps the program's code. The kernel maps what is needed again from its cache.
#[expect(unsafe_code, reason = "there is no safe call for either")]
fn release() {
    let (Ok(smaps), Ok(program)) = (fs::read_to_string("/proc/self/smaps"), std::env::current_exe()) else { return };
    let mappings = unchanged_mappings(&smaps, &program.to_string_lossy());
    drop(smaps);
    #[cfg(target_env = "gnu")]
    // SAFETY: This only returns free memory, under the allocator's own locks.
    unsafe {
        libc::malloc_trim(0);
    }
    for (address, length) in mappings {
        // SAFETY: Nothing can write to these pages, and all equal the file, so they read the same afterwards.
        unsafe { libc::madvise(std::ptr::without_provenance_mut(address), length, libc::MADV_DONTNEED) };
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_pages_that_equal_the_programs_file_are_dropped() {
        let mapping = |range, mode, path, anonymous, swap| {
            format!("{range} {mode} 0 fe:00 7  {path}\nAnonymous: {anonymous} kB\nSwap: {swap} kB\nVmFlags: rd\n")
        };
        let smaps = [
            mapping("1000-3000", "r-xp", "/my bin/furrow", 0, 0),
            mapping("3000-4000", "r--p", "/my bin/furrow", 4, 0),
            mapping("4000-5000", "r--p", "/my bin/furrow", 0, 4),
            mapping("5000-6000", "rw-p", "/my bin/furrow", 0, 0),
            mapping("6000-7000", "r-xp", "/lib/libc.so.6", 0, 0),
        ];
        assert_eq!(super::unchanged_mappings(&smaps.concat(), "/my bin/furrow"), [(0x1000, 0x2000)]);
        super::release();
        assert!(super::used_ticks().is_some());
    }
}
