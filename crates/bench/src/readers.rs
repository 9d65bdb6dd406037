//! Measures how the time and memory of each reader of users' data grow with its input. The inputs are the fuzzer's
//! seeds, stretched, and each is read in a process of its own so that its peak memory can be told.

use std::io::{Read, Write};
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use furrow_fuzz::{TARGETS, stretch};

use crate::server::megabytes;

const USUAL_BYTES: usize = 50_000;
/// Less than these milliseconds or megabytes count as this much, since their ratios would be noise.
const FLOOR: f64 = 2.0;

/// Runs one target on standard input, and prints the milliseconds and megabytes that it took.
pub fn read_input(name: &str) -> Result<()> {
    let target = TARGETS.iter().find(|target| target.name == name).context("there is no such target")?;
    let mut input = Vec::new();
    std::io::stdin().read_to_end(&mut input)?;
    let (before, start) = (megabytes("self", "status", "VmHWM:")?, Instant::now());
    (target.check)(&input);
    println!("{} {}", start.elapsed().as_secs_f64() * 1e3, megabytes("self", "status", "VmHWM:")? - before);
    Ok(())
}

fn cost(target: &str, input: &[u8]) -> Result<[f64; 2]> {
    let mut reader = Command::new(std::env::current_exe()?);
    let mut reader = reader.args(["--read-input-as", target]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    reader.stdin.take().context("it was piped")?.write_all(input)?;
    let output = reader.wait_with_output()?;
    ensure!(output.status.success(), "{target} has failed");
    let printed = String::from_utf8(output.stdout)?;
    let (time, memory) = printed.trim().split_once(' ').context("expected two numbers")?;
    Ok([time.parse()?, memory.parse()?])
}

pub fn measure() -> Result<()> {
    for target in TARGETS {
        let mut worst = [0.0f64; 4];
        for (number, seed) in (1..).zip(target.seeds()) {
            let Some(times) = USUAL_BYTES.checked_div(stretch(seed, 2).len() - stretch(seed, 1).len()) else {
                continue;
            };
            let (usual, large) = (stretch(seed, times), stretch(seed, 10 * times));
            let ([usual_time, usual_memory], [time, memory]) = (cost(target.name, &usual)?, cost(target.name, &large)?);
            // The counter in a seed gets longer, so the input can grow more than tenfold.
            let scale = 10.0 * usual.len() as f64 / large.len() as f64;
            let found = [scale * time / usual_time.max(FLOOR), scale * memory / usual_memory.max(FLOOR), time, memory];
            if found[0].max(found[1]) > 20.0 {
                eprintln!("Seed {number} of {} grows faster than its input: {found:.1?}", target.name);
            }
            worst = std::array::from_fn(|at| worst[at].max(found[at]));
        }
        let [time_ratio, memory_ratio, time, memory] = worst;
        println!("| `{}` | {time_ratio:.1}× | {memory_ratio:.1}× | {time:.0} ms | {memory:.0} MB |", target.name);
    }
    Ok(())
}
