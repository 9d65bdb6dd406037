//! Works out which versions of the engine a run may use.

use furrow_model::ProblemCode;
use furrow_model::code::versions::{Constraint, InvalidConstraint, VersionFile, VersionPattern};
use furrow_model::protocol::Job;
use semver::Version;

use crate::base::dirs::JobDirs;
use crate::base::error::{JobError, Result, fail};
use crate::prepare::{checkout, module};

#[derive(Default)]
pub(crate) struct VersionRequirement {
    pub constraint: Constraint,
    /// Whether a version file asks for the oldest version that fits, instead of the newest.
    pub oldest: bool,
    pattern: Option<VersionPattern>,
    /// Each constraint with its origin, for the log and for error messages.
    pub reasons: Vec<String>,
}

impl VersionRequirement {
    /// Takes the version from the run's binding, or else the workspace's setting, or else a version file. Unless that
    /// version is exact, the code's `required_version` narrows it.
    pub fn of(job: &Job, dirs: &JobDirs) -> Result<Self> {
        let mut requirement = Self::default();
        let directory = checkout::working_directory(job);
        if let Some(binding) = &job.binding {
            requirement.add("the run's plan", binding.engine_version.parse())?;
        } else if !job.spec.engine_version.is_empty() {
            requirement.add("the workspace's settings", job.spec.engine_version.parse())?;
        } else {
            let name = job.spec.engine.version_file();
            let nearest = directory.ancestors().find_map(|folder| module::read_text(dirs, &folder.join(name)));
            match nearest.map(|text| text.parse()).transpose().map_err(|why| unreadable(name, why))? {
                Some(VersionFile::Matching(constraint)) => requirement.add(name, Ok(constraint))?,
                Some(VersionFile::Oldest) => requirement.oldest = true,
                Some(VersionFile::Pattern(pattern)) => {
                    requirement.reasons.push(format!("latest:{pattern} ({name})"));
                    requirement.pattern = VersionPattern::new(&pattern);
                }
                None => {}
            }
        }
        // An exact version is not checked against the code, because the engine explains such a conflict best.
        if requirement.constraint.exact().is_none() {
            for (name, facts) in module::read(job.spec.engine, dirs, &directory) {
                for constraint in facts.required_versions.iter().filter_map(|text| text.parse().ok()) {
                    requirement.add(&format!("required_version in {name}"), Ok(constraint))?;
                }
            }
        }
        requirement.oldest &= !requirement.constraint.is_any();
        Ok(requirement)
    }

    fn fits_pattern(&self, version: &Version) -> bool {
        self.pattern.as_ref().is_none_or(|pattern| pattern.allows(version))
    }

    /// Whether a version that is at hand will do. If the oldest is wanted, it must be known to be the oldest.
    pub fn accepts_installed(&self, version: &Version) -> bool {
        let is_old_enough = !self.oldest || self.constraint.lowest() == Some(version);
        self.constraint.allows_installed(version) && self.fits_pattern(version) && is_old_enough
    }

    pub fn accepts_release(&self, version: &Version) -> bool {
        self.constraint.allows(version) && self.fits_pattern(version)
    }

    fn add(&mut self, origin: &str, constraint: Result<Constraint, InvalidConstraint>) -> Result<()> {
        let constraint = constraint.map_err(|why| unreadable(origin, why))?;
        if !constraint.is_any() {
            self.reasons.push(format!("{constraint} ({origin})"));
            self.constraint = std::mem::take(&mut self.constraint).and(&constraint);
        }
        Ok(())
    }
}

fn unreadable(origin: &str, why: InvalidConstraint) -> JobError {
    let detail = format!("{why}. Correct it, or set a version in the workspace's settings.");
    fail(ProblemCode::EngineUnavailable, format!("The version in {origin} cannot be read"), detail)
}
