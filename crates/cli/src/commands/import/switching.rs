//! Hands a workspace from the source to Furrow, and back.
//!
//! Invariant: the two are never in charge at once. One gives up before the other takes over, and a failure in between hands
//! it back. Where the client cannot tell what has happened, or is killed, the record says `switching` or `returning`, and
//! either command goes on from there.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use furrow_model::import::{Comparison, Status, Verdict};
use futures::StreamExt;
use serde_json::json;

use super::sources::{Lock, Source};
use super::target::{Imported, Target, link, text};
use super::{AT_ONCE, copying, following, states};

struct Switch<'a> {
    target: &'a Target,
    source: &'a dyn Source,
    timeout: Duration,
}

impl Switch<'_> {
    /// Fails if another command has changed the status since it was read.
    async fn record(&self, it: &mut Imported, status: Status) -> Result<()> {
        let before = std::mem::replace(&mut it.record.status, status);
        let saved = self.target.save_from(it, before, false).await;
        saved.inspect_err(|_| it.record.status = before)
    }

    /// Waits until nobody else works in the source. Returns whether this client's lock is there.
    async fn await_idle(&self, it: &Imported) -> Result<bool> {
        let deadline = tokio::time::Instant::now() + self.timeout;
        loop {
            let lock = self.source.lock_of(it).await?;
            let is_ours = lock == Lock::Ours && it.record.status != Status::Shadow;
            if (is_ours || lock == Lock::Free) && !self.source.is_busy(it).await? {
                return Ok(is_ours);
            }
            ensure!(
                tokio::time::Instant::now() < deadline,
                "The source has a lock or an open run. Finish or discard that there"
            );
            tokio::time::sleep(Duration::from_secs(2).min(self.timeout)).await;
        }
    }

    /// Puts the source in charge again.
    async fn release(&self, it: &mut Imported) -> Result<()> {
        if self.source.lock_of(it).await? == Lock::Ours {
            self.source.set_lock(it, false).await?;
        }
        for (path, body) in &it.progress.undo {
            self.source.patch(path, body).await?;
        }
        (it.progress.undo, it.progress.handed_over) = Default::default();
        self.record(it, Status::Shadow).await
    }

    async fn lock(&self, it: &mut Imported, is_locked: bool) -> Result<()> {
        let (off, undo): (Vec<_>, Vec<_>) = self
            .source
            .automation(it)
            .await?
            .into_iter()
            .map(|(path, off, on)| ((path.clone(), off), (path, on)))
            .unzip();
        if !undo.is_empty() {
            it.progress.undo.extend(undo);
            self.record(it, it.record.status).await?;
        }
        for (path, body) in &off {
            self.source.patch(path, body).await?;
        }
        if !is_locked {
            self.source.set_lock(it, true).await?;
        }
        // A job may have started just before the lock.
        ensure!(!self.source.is_busy(it).await?, "A job has just started in the source");
        Ok(())
    }

    async fn prove(&self, it: &mut Imported, force: bool) -> Result<()> {
        let Self { target, source, .. } = *self;
        copying::refresh(target, source, it).await?;
        states::copy(target, source, it, true).await?;
        let variables = target.list(&it.path("/all-vars")).await?;
        let missing = Vec::from_iter(
            variables.iter().filter(|it| it.attributes["value-missing"] == true).map(|it| text(&it.attributes["key"])),
        );
        ensure!(missing.is_empty(), "These secrets are missing: {}", missing.join(", "));
        let handed_over = states::hash(source.current_state(it).await?.as_ref())?;
        let workspace = target.find(&it.path("")).await?.context("The workspace is gone")?;
        if workspace.attributes["execution-mode"] != "local" {
            let expected = source.expected(it, false).await?.context("The source is busy")?;
            it.record.comparison = match following::start_plan(target, it, &expected).await {
                Ok(run) => {
                    let comparing = following::compare(target, source, &run, &expected);
                    tokio::time::timeout(self.timeout, comparing)
                        .await
                        .ok()
                        .context("Its plan has not finished in time")??
                }
                Err(refusal) => refusal,
            };
            following::tell(target, it);
            ensure!(
                force || it.record.comparison.verdict == Verdict::Agrees,
                "Its plan does not agree. Correct that, or give --force"
            );
        }
        let is_still_ours = !source.keeps_state() || source.lock_of(it).await? == Lock::Ours;
        ensure!(
            is_still_ours && states::hash(source.current_state(it).await?.as_ref())? == handed_over,
            "Someone has used the source meanwhile"
        );
        (it.progress.handed_over, it.progress.is_settled) = (Some(handed_over), false);
        Ok(())
    }

    /// Turns on what was held back. The first run comes before auto-apply, since the branch may have what the source never applied.
    async fn settle(&self, it: &mut Imported) -> Result<()> {
        let target = self.target;
        let workspace = target.find(&it.path("")).await?.context("The workspace is gone")?.attributes;
        if !workspace["vcs-repo"].is_null() && workspace["execution-mode"] != "local" {
            let message = format!(
                "After the switch, {}",
                it.record.comparison.run_id.map(|id| id.to_string()).unwrap_or_default()
            );
            let attributes = json!({"message": message, "auto-apply": false, "once": true});
            target
                .create("/runs", json!({"attributes": attributes, "relationships": {"workspace": link(&it.id)}}))
                .await?;
        }
        target.update(&it.path(""), json!({"attributes": it.progress.held_back})).await?;
        let path = it.path("/schedules");
        for schedule in &it.progress.schedules {
            let is_same = |it: &furrow_client::Resource| it.attributes["description"] == schedule["description"];
            let label = format!("{}, schedule {}", it.label(), text(&schedule["cron"]));
            target
                .ensure(&label, [&path, &path], json!({"attributes": schedule}), is_same)
                .await
                .context("A schedule was refused")?;
        }
        it.progress.is_settled = true;
        self.record(it, Status::Switched).await
    }

    /// Turns off what [`Self::settle`] has turned on, so that a second switch begins like the first.
    async fn hold_back(&self, it: &Imported) -> Result<()> {
        let off = it.progress.held_back.iter().map(|(name, value)| (name, value.is_boolean().then_some(false)));
        self.target.update(&it.path(""), json!({"attributes": serde_json::Value::from_iter(off)})).await.map(drop)
    }

    /// The lock is all that keeps the source from applying, and anyone there can break it.
    async fn lock_again(&self, it: &mut Imported) -> Result<()> {
        if !self.source.keeps_state() {
            return Ok(());
        }
        if self.source.lock_of(it).await? == Lock::Free {
            // The workspace may have been switched back since it was read, or may be while it is locked.
            self.record(it, Status::Switched).await?;
            self.lock(it, false).await?;
            if let Err(why) = self.record(it, Status::Switched).await {
                return self.source.set_lock(it, false).await.and(Err(why));
            }
            self.target.report.line("changed", &it.label(), "Someone had unlocked the source. It is locked again.");
        }
        ensure!(
            Some(states::hash(self.source.current_state(it).await?.as_ref())?) == it.progress.handed_over,
            "The source's state has changed since the switch, so both systems have been applying. Compare the two states"
        );
        Ok(())
    }

    async fn switch(&self, it: &mut Imported, force: bool) -> Result<()> {
        ensure!(
            it.record.status != Status::Returning,
            "It is being switched back. Repeat `furrow import switch-back` first"
        );
        if it.record.status == Status::Switched {
            self.lock_again(it).await?;
        } else {
            let is_locked = self.await_idle(it).await.context("Nothing was changed")?;
            self.record(it, Status::Switching).await?;
            let taken = async {
                self.lock(it, is_locked).await?;
                self.prove(it, force).await?;
                self.record(it, Status::Switched).await
            };
            if let Err(why) = taken.await {
                // If the last step has arrived after all, this is refused, and the source stays locked.
                let released = async {
                    self.record(it, Status::Switching).await?;
                    self.release(it).await
                };
                return Err(match released.await {
                    Ok(()) => why.context("The source is still in charge"),
                    Err(second) => why.context(format!(
                        "The source may be locked, so repeat this command or switch back ({second:#})"
                    )),
                });
            }
        }
        if !it.progress.is_settled {
            self.settle(it).await.context("Furrow is in charge, but has not turned everything on")?;
        }
        self.target.report.line("switched", &it.label(), "Furrow is in charge.");
        Ok(())
    }

    async fn write_back(&self, it: &Imported, handed_over: &str) -> Result<()> {
        let ours = states::current(self.target, it).await?;
        if !self.await_idle(it).await? {
            self.source.set_lock(it, true).await?;
        }
        let theirs = self.source.current_state(it).await?;
        let is_written = states::are_equal(ours.as_ref(), theirs.as_ref())?;
        if !is_written && states::hash(theirs.as_ref())? != handed_over {
            bail!(
                "The source's state has changed since the switch. Compare the two, and give --keep-source-state to keep that one"
            );
        }
        // With the newer state and its older code, the source would plan to destroy what Furrow has added.
        let workspace = self.target.find(&it.path("")).await?.context("The workspace is gone")?;
        let code = workspace.related("current-configuration-version").filter(|code| *code != it.progress.uploaded_as);
        if let Some(code) = code.filter(|_| workspace.attributes["vcs-repo"].is_null()) {
            let archive =
                self.target.files.download(&format!("/api/v2/configuration-versions/{code}/download")).await?;
            self.source.write_code(it, archive.context("Furrow no longer has the uploaded code")?).await?;
        }
        if is_written {
            return Ok(());
        }
        self.source.write_state(it, ours.as_ref().context("Furrow has no state")?).await?;
        let (ours, theirs) = (states::current(self.target, it).await?, self.source.current_state(it).await?);
        ensure!(
            states::are_equal(ours.as_ref(), theirs.as_ref())?,
            "The source has not stored the state as it was sent"
        );
        Ok(())
    }

    async fn switch_back(&self, it: &mut Imported, keeps_source_state: bool) -> Result<()> {
        let before = it.record.status;
        if before != Status::Shadow {
            it.record.comparison = Comparison::new(Verdict::NotCompared, "It has been switched back.");
            it.progress.upload.clear();
            it.progress.handed_over.take_if(|_| before == Status::Switching);
            // This comes before any write to the source, so that a switch that is still running cannot finish as well.
            self.record(it, Status::Returning).await?;
            if let Some(handed_over) = it.progress.handed_over.clone()
                && self.source.keeps_state()
                && !keeps_source_state
                && let Err(why) = self.write_back(it, &handed_over).await
            {
                // An earlier attempt may have unlocked the source, so only the first can hand it back to Furrow.
                if before == Status::Switched && self.record(it, Status::Switched).await.is_ok() {
                    return Err(why.context("Furrow is still in charge"));
                }
                return Err(why.context("Furrow has stopped applying, and the source may be locked"));
            }
            let released = async {
                self.hold_back(it).await?;
                self.release(it).await
            };
            released.await.context("Furrow has stopped applying, and the source may be locked")?;
        }
        let advice = if self.source.keeps_state() {
            "The source is in charge."
        } else {
            "Add the repository to Atlantis again."
        };
        self.target.report.line("shadow", &it.label(), advice);
        Ok(())
    }
}

/// Readers go first, because one that stays in the source would read a state that no longer changes.
pub async fn switch_all(
    target: &Target,
    source: &dyn Source,
    mut waiting: Vec<Imported>,
    timeout: Duration,
    force: bool,
) -> Result<()> {
    let switch = &Switch { target, source, timeout };
    target.report.begin(waiting.len());
    loop {
        let all = target.imports().await?;
        let is_switched =
            |id: &String| all.iter().any(|it| it.record.source_id == *id && it.record.status == Status::Switched);
        let ready = Vec::from_iter(waiting.extract_if(.., |it| {
            force || it.record.status != Status::Shadow || it.progress.readers.iter().all(is_switched)
        }));
        if ready.is_empty() {
            for it in waiting {
                let name =
                    |id: &String| all.iter().find(|it| it.record.source_id == *id).map_or(id, |it| &it.name).clone();
                let readers =
                    Vec::from_iter(it.progress.readers.iter().filter(|id| !is_switched(id)).map(name)).join(", ");
                target.report.attempt::<()>(
                    &it.label(),
                    Err(anyhow::anyhow!(
                        "Its state is read by {readers} in the source. Switch those too, or give --force"
                    )),
                );
            }
            return target.report.finish();
        }
        // A plan may read the state of any other shadow.
        let others =
            all.iter().filter(|it| it.record.status == Status::Shadow && it.record.source_url == source.origin().url);
        let others = others.filter(|it| {
            it.record.source_organization == source.origin().organization && ready.iter().all(|own| own.id != it.id)
        });
        let catching_up = futures::stream::iter(others).for_each_concurrent(AT_ONCE, |it| async move {
            let copied = async {
                states::copy(target, source, it, false).await?;
                target.save(it, true).await
            };
            target.report.attempt(&it.label(), copied.await);
        });
        catching_up.await;
        let work = futures::stream::iter(ready).for_each_concurrent(AT_ONCE, |mut it| async move {
            let switched = Box::pin(switch.switch(&mut it, force)).await;
            target.report.attempt(&it.label(), switched);
            target.report.advance();
        });
        work.await;
    }
}

pub async fn return_all(
    target: &Target,
    source: &dyn Source,
    chosen: Vec<Imported>,
    timeout: Duration,
    keeps_source_state: bool,
) -> Result<()> {
    target.report.begin(chosen.len());
    for mut it in chosen {
        let returned = Switch { target, source, timeout }.switch_back(&mut it, keeps_source_state).await;
        target.report.attempt(&it.label(), returned);
        target.report.advance();
    }
    target.report.finish()
}
