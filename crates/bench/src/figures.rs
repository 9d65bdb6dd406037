//! Prints medians, ratios and targets as the rows of a Markdown table.

use std::time::Instant;

use anyhow::Result;

use crate::bare;
use crate::context::Bench;

#[derive(Clone, Copy)]
pub enum Target {
    AtMost(f64),
    AtLeast(f64),
    None,
}

/// Measurements of Furrow and of its baseline, taken alternately.
#[derive(Default)]
pub struct Samples {
    pub ours: Vec<f64>,
    pub baseline: Vec<f64>,
}

impl Samples {
    pub fn add(&mut self, ours: f64, baseline: f64) {
        self.ours.push(ours);
        self.baseline.push(baseline);
    }

    pub fn print(self, work: &str, unit: &str, target: Target) {
        let (ours, baseline) = (median(self.ours), median(self.baseline));
        let ratio = ours / baseline;
        let target = match target {
            Target::AtMost(max) => format!("≤ {max}×: {}", met_or_missed(ratio <= max)),
            Target::AtLeast(min) => format!("≥ {min}×: {}", met_or_missed(ratio >= min)),
            Target::None => String::new(),
        };
        println!("| {work} | {} {unit} | {} {unit} | {ratio:.2}× | {target} |", round(ours), round(baseline));
    }
}

/// Prints a figure that has no baseline, with its limit if it has one.
pub fn print_amount(work: &str, amount: f64, unit: &str, max: Option<f64>) {
    let target = max.map(|max| format!("≤ {max} {unit}: {}", met_or_missed(amount <= max))).unwrap_or_default();
    println!("| {work} | {amount:.0} {unit} | | | {target} |");
}

fn met_or_missed(is_met: bool) -> &'static str {
    if is_met { "met" } else { "**missed**" }
}

fn round(number: f64) -> String {
    format!("{number:.*}", usize::from(number < 100.0))
}

pub fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}

/// Runs `work`, and returns the elapsed milliseconds with its result.
pub async fn timed<T>(work: impl Future<Output = Result<T>>) -> Result<(f64, T)> {
    let start = Instant::now();
    work.await.map(|result| (start.elapsed().as_secs_f64() * 1000.0, result))
}

pub async fn print_heading(bench: &Bench) -> Result<()> {
    let processors = std::fs::read_to_string("/proc/cpuinfo")?;
    let model = processors.lines().find_map(|line| line.strip_prefix("model name")).unwrap_or_default();
    println!("{} cores of {}", std::thread::available_parallelism()?, model.trim_start_matches(['\t', ':', ' ']));
    for program in [bench.binary.clone(), "tofu".into(), "git".into(), bench.postgres.join("postgres")] {
        let printed = bare::output(bench.command(program).arg("--version")).await?;
        println!("{}", printed.lines().next().unwrap_or_default());
    }
    println!("\n| Work | Furrow | Baseline | Ratio | Target |\n|---|---|---|---|---|");
    Ok(())
}

/// Returns the CPU ticks that this machine has used so far, and the ticks that a hypervisor has stolen from it.
pub fn cpu_ticks() -> Result<(f64, f64)> {
    let all = std::fs::read_to_string("/proc/stat")?;
    let ticks = Vec::from_iter(all.split_whitespace().skip(1).take(8).flat_map(str::parse::<f64>));
    let [user, nice, system, _idle, _waiting, interrupts, soft, stolen] = ticks[..] else {
        anyhow::bail!("/proc/stat has an unknown form");
    };
    Ok((user + nice + system + interrupts + soft, stolen))
}

/// Prints the share of CPU time stolen since `before`. Steal time hurts work that sleeps and wakes often the most, so
/// it changes the ratios too.
pub fn print_steal_time(before: (f64, f64)) -> Result<()> {
    let (used, stolen) = cpu_ticks().map(|now| (now.0 - before.0, now.1 - before.1))?;
    println!(
        "\nOther machines on this host took {:.0} % of the processor time asked for.",
        100.0 * stolen / (used + stolen)
    );
    Ok(())
}
