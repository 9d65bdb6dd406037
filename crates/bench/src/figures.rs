//! Medians, ratios and targets, as the rows of a Markdown table.

use std::time::Instant;

use anyhow::Result;

use crate::{Bench, bare};

#[derive(Clone, Copy)]
pub enum Target {
    AtMost(f64),
    AtLeast(f64),
    None,
}

/// Measurements of Furrow and of its baseline, taken in turns.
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
            Target::AtMost(most) => format!("≤ {most}×: {}", verdict(ratio <= most)),
            Target::AtLeast(least) => format!("≥ {least}×: {}", verdict(ratio >= least)),
            Target::None => String::new(),
        };
        println!("| {work} | {} {unit} | {} {unit} | {ratio:.2}× | {target} |", round(ours), round(baseline));
    }
}

/// For a figure that has a limit and no baseline.
pub fn print_amount(work: &str, amount: f64, unit: &str, most: Option<f64>) {
    let target = most.map(|most| format!("≤ {most} {unit}: {}", verdict(amount <= most))).unwrap_or_default();
    println!("| {work} | {amount:.0} {unit} | | | {target} |");
}

fn verdict(is_met: bool) -> &'static str {
    if is_met { "met" } else { "**missed**" }
}

fn round(number: f64) -> String {
    format!("{number:.*}", usize::from(number < 100.0))
}

pub fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}

/// In milliseconds.
pub async fn timed<T>(work: impl Future<Output = Result<T>>) -> Result<(f64, T)> {
    let start = Instant::now();
    work.await.map(|result| (start.elapsed().as_secs_f64() * 1000.0, result))
}

pub async fn print_heading(bench: &Bench) -> Result<()> {
    let processors = std::fs::read_to_string("/proc/cpuinfo")?;
    let model = processors.lines().find_map(|line| line.strip_prefix("model name")).unwrap_or_default();
    println!("{} cores of {}", std::thread::available_parallelism()?, model.trim_start_matches(['\t', ':', ' ']));
    for program in [bench.binary.clone(), "tofu".into(), "git".into(), bench.postgres.join("postgres")] {
        let said = bare::output(bench.command(program).arg("--version")).await?;
        println!("{}", said.lines().next().unwrap_or_default());
    }
    println!("\n| Work | Furrow | Baseline | Ratio | Target |\n|---|---|---|---|---|");
    Ok(())
}

/// The processors' time so far: what this machine has used, and what a hypervisor has kept from it.
pub fn ticks() -> Result<(f64, f64)> {
    let all = std::fs::read_to_string("/proc/stat")?;
    let ticks = Vec::from_iter(all.split_whitespace().skip(1).take(8).flat_map(str::parse::<f64>));
    let [user, nice, system, _idle, _waiting, interrupts, soft, stolen] = ticks[..] else {
        anyhow::bail!("/proc/stat has an unknown form");
    };
    Ok((user + nice + system + interrupts + soft, stolen))
}

/// Work that waits and wakes often suffers most from it, so the ratios move too.
pub fn print_theft(before: (f64, f64)) -> Result<()> {
    let (used, stolen) = ticks().map(|now| (now.0 - before.0, now.1 - before.1))?;
    println!(
        "\nOther machines on this host took {:.0} % of the processor time asked for.",
        100.0 * stolen / (used + stolen)
    );
    Ok(())
}
