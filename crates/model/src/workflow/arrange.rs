//! Fits the steps, as they were written, into one plan job and one apply job.

use std::collections::BTreeMap;

use super::{Kind, Mistake, Point, Script, Step, Teams, mistake};
use crate::variables::{Category, Variable};

const MAX_STEPS: usize = 50;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Shape {
    Plan,
    PlanDestroy,
    Approval,
    Apply,
    /// A destroy plan and its apply.
    Destroy,
    Script,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Hook {
    BeforeInit,
    AfterInit,
    Before,
    After,
    Failure,
}

/// A step as either dialect gives it, before it is validated.
#[derive(Clone)]
pub(super) struct Draft {
    pub line: u64,
    pub name: Option<String>,
    pub shape: Shape,
    /// The line on which the team is named, and the team's name.
    pub team: Option<(u64, String)>,
    pub env: BTreeMap<String, String>,
    pub may_fail: bool,
    pub hooks: Vec<(Hook, String)>,
}

/// Splits a destroy step into a plan and an apply. The plan goes before the approvals that lead up to the destroy, so
/// that they have something to approve.
fn split_destroy(drafts: &mut Vec<Draft>) {
    let Some(at) = drafts.iter().position(|it| it.shape == Shape::Destroy) else { return };
    drafts[at].shape = Shape::Apply;
    if drafts[..at].iter().any(|it| it.shape == Shape::PlanDestroy) {
        return;
    }
    let mut plan = Draft { shape: Shape::PlanDestroy, name: None, ..drafts[at].clone() };
    plan.hooks.retain(|(hook, _)| matches!(hook, Hook::BeforeInit | Hook::AfterInit | Hook::Failure));
    drafts[at].hooks.retain(|(hook, _)| *hook >= Hook::Before);
    drafts.insert(drafts[..at].iter().position(|it| it.shape == Shape::Approval).unwrap_or(at), plan);
}

fn check_env(draft: &Draft) -> Result<(), Mistake> {
    for (key, value) in draft.env.clone() {
        let variable = Variable { key, value, category: Category::Env, hcl: false, sensitive: false };
        variable.check().or_else(|(_, why)| mistake(draft.line, format!("The variable {}: {why}", variable.key)))?;
    }
    Ok(())
}

/// Returns the steps, and whether their plan is a destroy plan.
pub(super) fn arrange(mut drafts: Vec<Draft>, teams: Teams) -> Result<(Vec<Step>, bool), Mistake> {
    if !(1..=MAX_STEPS).contains(&drafts.len()) {
        return mistake(1, format!("A workflow has a list `steps` of 1 to {MAX_STEPS} steps."));
    }
    split_destroy(&mut drafts);
    let destroys = drafts.iter().any(|it| it.shape == Shape::PlanDestroy);
    // `reached` is the kind of the last step that was not a script, or `Script` if there has been none.
    let (mut steps, mut reached, mut approval) = (Vec::<Step>::new(), Kind::Script, 0);
    for mut draft in drafts {
        check_env(&draft)?;
        let refuse = |why: &str| mistake(draft.line, why);
        let kind = match (draft.shape, reached) {
            (Shape::Script, _) => Kind::Script,
            (Shape::Plan | Shape::PlanDestroy, Kind::Script) => Kind::Plan,
            (Shape::Plan | Shape::PlanDestroy, _) => return refuse("A run has one plan, and this is a second."),
            (Shape::Approval, Kind::Script) => return refuse("An approval is of a plan. Put it after the plan."),
            (Shape::Approval, Kind::Apply) => return refuse("After the apply, there is nothing left to approve."),
            (Shape::Approval, Kind::Approval) if steps.last().is_some_and(|it| it.kind == Kind::Script) => {
                return refuse(
                    "No job runs between two approvals. Move the script before the first or after the last.",
                );
            }
            (Shape::Approval, _) => Kind::Approval,
            (_, Kind::Script) => return refuse("An apply is always of a saved plan. Put a plan before it."),
            (_, Kind::Apply) => return refuse("A run has one apply, and this is a second."),
            _ => Kind::Apply,
        };
        if kind == Kind::Approval && !draft.hooks.is_empty() {
            return refuse("An approval runs no scripts. Put them in a step of their own.");
        } else if kind != Kind::Approval && draft.team.is_some() {
            return refuse("Only an approval has a team.");
        } else if draft.hooks.iter().any(|(_, code)| code.contains('\0')) {
            return refuse("A script cannot hold a NUL character.");
        }
        let point = |hook| match (kind, hook, reached) {
            (_, Hook::Failure, _) => Point::Failure,
            (Kind::Plan, Hook::BeforeInit, _) | (Kind::Script, _, Kind::Script) => Point::BeforeInit,
            (Kind::Plan, Hook::AfterInit, _) => Point::AfterInit,
            (Kind::Plan, Hook::Before, _) => Point::BeforePlan,
            (Kind::Plan, Hook::After, _) => Point::AfterPlan,
            (Kind::Script, _, Kind::Plan) => Point::WithChanges,
            (Kind::Script, _, Kind::Apply) | (Kind::Apply, Hook::After, _) => Point::AfterApply,
            _ => Point::BeforeApply,
        };
        draft.hooks.sort_by_key(|(hook, _)| *hook);
        let find = |(line, name): (u64, String)| {
            teams(name.trim()).map_or_else(|| mistake(line, format!("The organization has no team {name:?}.")), Ok)
        };
        let fallback = match kind {
            Kind::Plan if destroys => "Plan to destroy",
            Kind::Plan => "Plan",
            Kind::Approval => "Approval",
            Kind::Apply => "Apply",
            Kind::Script => "Script",
        };
        let name = draft.name.unwrap_or_default().replace(char::is_control, "");
        let name = Some(name.trim()).filter(|name| !name.is_empty()).unwrap_or(fallback);
        steps.push(Step {
            name: name.chars().take(90).collect(),
            kind,
            team: draft.team.map(find).transpose()?,
            env: draft.env,
            may_fail: draft.may_fail,
            scripts: draft.hooks.into_iter().map(|(hook, code)| Script { point: point(hook), code }).collect(),
        });
        if kind != Kind::Script {
            (reached, approval) = (kind, draft.line);
        }
    }
    if reached == Kind::Approval {
        return mistake(approval, "No apply follows this approval. Add one, or remove the approval.");
    }
    Ok((steps, destroys))
}
