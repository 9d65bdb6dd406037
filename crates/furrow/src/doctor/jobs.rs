//! Checks what runs need on this machine: git, a sandbox and an engine.

use furrow_executor::diagnostics::{Diagnostics, EngineCheck, isolation_advice};
use furrow_executor::{JobNetwork, Options, on_path};
use furrow_model::protocol::Isolation;

use super::folders::writable;
use super::report::{Outcome, Report, failed, ok, warning};
use crate::serve::Flags;

/// The kernel settings that can forbid user namespaces. Each entry has the name, the forbidding value and the fix.
const USER_NAMESPACE_SYSCTLS: [(&str, &str, &str); 3] = [
    ("user/max_user_namespaces", "0", "Allow user namespaces: sysctl user.max_user_namespaces=15000"),
    ("kernel/unprivileged_userns_clone", "0", "Allow user namespaces: sysctl kernel.unprivileged_userns_clone=1"),
    (
        "kernel/apparmor_restrict_unprivileged_userns",
        "1",
        "Install the system's bubblewrap with an AppArmor profile that allows userns, or: \
         sysctl kernel.apparmor_restrict_unprivileged_userns=0",
    ),
];

pub async fn git() -> Outcome {
    let fix = "Install git with the system's package manager, and put it on the server's PATH.";
    let Some(git) = on_path("git") else { return failed("It is missing", "No git is on PATH.", fix) };
    let broken = |cause: String| failed(format!("{} does not run", git.display()), cause, fix);
    let version = match tokio::process::Command::new(&git).arg("--version").output().await {
        Ok(it) if it.status.success() => String::from_utf8_lossy(&it.stdout).trim().to_owned(),
        Ok(it) => return broken(format!("{}: {}", it.status, String::from_utf8_lossy(&it.stderr))),
        Err(error) => return broken(error.to_string()),
    };
    match ["ssh", "ssh-keygen"].into_iter().find(|program| on_path(program).is_none()) {
        None => ok(version),
        Some(program) => warning(
            format!("{version}, without SSH"),
            format!("No {program} is on PATH."),
            "Install OpenSSH's client, if any repository or module is fetched over SSH.",
        ),
    }
}

pub async fn check(flags: &Flags, report: &mut Report) {
    let untried = || warning("None was tried", "Engines run in the sandbox.", "Mend the sandbox first.");
    let mut options = flags.executor.clone();
    options.hide_path.push(flags.data_dir.clone());
    let (sandbox, engines) = if flags.local_slots == 0 {
        (ok("Not needed with --local-slots 0"), ok("Not needed with --local-slots 0"))
    } else {
        match Diagnostics::start(options, flags.data_dir.join("executor")).await {
            Ok(trial) => {
                let tried = trial.engines().await;
                let engines = tried.map_or_else(untried, |tried| engines(&flags.executor, &trial, &tried));
                (sandbox(&flags.executor, &trial), engines)
            }
            Err(cause) => (failed("It cannot be tried", cause, "Set TMPDIR to a writable folder."), untried()),
        }
    };
    report.add("Sandbox", sandbox);
    report.add("Engines", engines);
}

fn bubblewrap_fix() -> &'static str {
    let is_set = |name, value| std::fs::read_to_string(format!("/proc/sys/{name}")).is_ok_and(|it| it.trim() == value);
    USER_NAMESPACE_SYSCTLS.into_iter().find(|(name, value, _)| is_set(*name, *value)).map_or(
        "Put a working bwrap on PATH, from the package bubblewrap. In a container, allow it to create user namespaces \
         and to mount /proc, or run the jobs on an executor outside.",
        |(_, _, fix)| fix,
    )
}

fn sandbox(options: &Options, trial: &Diagnostics) -> Outcome {
    let named = options.pass_path.iter().map(|path| ("--pass-path", path));
    let named = named.chain(options.provider_mirror.iter().map(|path| ("--provider-mirror", path)));
    for (flag, path) in named.chain([("--checkout-root", &options.checkout_root)]) {
        if let Err(cause) = path.metadata() {
            return failed(
                format!("{} cannot be found", path.display()),
                cause,
                format!("Create it, or correct {flag}."),
            );
        }
    }
    let (cause, fix) = match trial.refusals.first() {
        None => ("--isolation asks for it.".into(), "Leave out --isolation, to get the best that works."),
        Some(best) => (
            Vec::from_iter(trial.refusals.iter().map(ToString::to_string)).join("\n"),
            match best.level {
                Isolation::Bubblewrap => bubblewrap_fix(),
                _ => "Leave out --isolation, or run Linux 5.14 or later with landlock in its lsm= parameter.",
            },
        ),
    };
    match (trial.isolation(), writable(&options.checkout_root)) {
        (None, _) if trial.refusals.iter().any(|refusal| refusal.is_about_guard) => {
            failed("No job can start", cause, isolation_advice(&trial.refusals))
        }
        (None, _) if options.isolation.is_none() => {
            failed("No job can start", cause, format!("{fix}\n{}", isolation_advice(&trial.refusals)))
        }
        (None, _) => failed("No job can start", cause, fix),
        (Some(Isolation::Bubblewrap), _) if options.job_network == JobNetwork::Host => warning(
            "Jobs are isolated by bubblewrap, but reach all that this machine does, its cloud role included",
            "--job-network host asks for it.",
            "Leave it out, unless every workspace may use that role.",
        ),
        (Some(Isolation::Bubblewrap), _) => ok("Jobs are isolated by bubblewrap"),
        // The checkout root must be writable here, because only bubblewrap can mount a folder at another path.
        (Some(_), Err(cause)) => failed("Jobs have no place for their files", cause, "Choose another --checkout-root."),
        (Some(Isolation::Landlock), _) => {
            warning("Jobs are isolated by Landlock, which hides less than bubblewrap", cause, fix)
        }
        (Some(Isolation::None), _) => warning("JOBS ARE NOT ISOLATED: any plan can read the master key", cause, fix),
    }
}

fn engines(options: &Options, trial: &Diagnostics, tried: &[EngineCheck]) -> Outcome {
    let downloaded = match trial.downloaded() {
        Ok(downloaded) => downloaded,
        Err(cause) => return failed("Releases cannot be verified", cause, "Correct --release-key."),
    };
    let (mut working, mut broken) = (Vec::new(), Vec::new());
    for EngineCheck { engine, program, is_on_path, version } in tried {
        let origin = if *is_on_path { "on PATH" } else { "installed" };
        match version {
            Ok(version) => working.push(format!("{engine} {version} ({origin})")),
            Err(why) => broken.push(format!("{}: {why}", program.display())),
        }
    }
    let fix = "Replace or remove it. If it runs from a shell, it needs files that jobs cannot see, as a version \
               manager's wrapper does: put the engine itself on PATH, or name those files with --pass-path.";
    if working.is_empty() && !broken.is_empty() {
        return failed("None of those on this machine runs", broken.join("\n"), fix);
    }
    working.extend(downloaded.iter().map(|release| format!("{release} (downloaded)")));
    if !broken.is_empty() {
        return warning(format!("{}, and others that do not run", working.join(", ")), broken.join("\n"), fix);
    }
    match writable(&options.tools_dir) {
        _ if !tried.is_empty() => ok(working.join(", ")),
        Ok(()) => warning(
            "None is on PATH or installed yet",
            "The next start downloads OpenTofu, which takes the network.",
            "Start the server. Without the network, put tofu or terraform on PATH, or give --conda-mirror.",
        ),
        Err(cause) => failed(
            "None is on PATH, and OpenTofu cannot be installed",
            cause,
            "Choose another --tools-dir, or put tofu or terraform on PATH.",
        ),
    }
}
