//! Which versions of the engine a run may use.

use furrow_model::ProblemCode;
use furrow_model::protocol::Job;
use furrow_model::versions::{Constraint, InvalidConstraint, VersionFile};

use crate::halt::{Halt, Result, fail};
use crate::stage::Stage;
use crate::{checkout, module};

#[derive(Default)]
pub(crate) struct Wanted {
    pub constraint: Constraint,
    pub oldest: bool,
    /// Who asks for what, in words.
    pub reasons: Vec<String>,
}

impl Wanted {
    /// The run's binding, else the workspace's setting, else a version file. `required_version` narrows a range.
    pub fn of(job: &Job, stage: &Stage) -> Result<Self> {
        let mut wanted = Self::default();
        let directory = checkout::working_directory(job);
        if let Some(binding) = &job.binding {
            wanted.add("the run's plan", binding.engine_version.parse())?;
        } else if !job.spec.engine_version.is_empty() {
            wanted.add("the workspace's settings", job.spec.engine_version.parse())?;
        } else {
            let name = job.spec.engine.version_file();
            let nearest = directory.ancestors().find_map(|folder| module::read_text(stage, &folder.join(name)));
            match nearest.map(|text| text.parse()).transpose().map_err(|why| unreadable(name, why))? {
                Some(VersionFile::Matching(constraint)) => wanted.add(name, Ok(constraint))?,
                Some(VersionFile::Oldest) => wanted.oldest = true,
                None => {}
            }
        }
        // If an exact choice goes against the code, the engine says so best.
        if wanted.constraint.exact().is_none() {
            for (name, facts) in module::read(job.spec.engine, stage, &directory) {
                for constraint in facts.required_versions.iter().filter_map(|text| text.parse().ok()) {
                    wanted.add(&format!("required_version in {name}"), Ok(constraint))?;
                }
            }
        }
        wanted.oldest &= !wanted.constraint.is_any();
        Ok(wanted)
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

fn unreadable(origin: &str, why: InvalidConstraint) -> Halt {
    let detail = format!("{why}. Correct it, or set a version in the workspace's settings.");
    fail(ProblemCode::EngineUnavailable, format!("The version in {origin} cannot be read"), detail)
}
