//! Gives a run task the code of its run.

use furrow_automation::run_tasks::verdicts::TaskAccess;
use furrow_platform::storage::Download;
use furrow_platform::{Error, Result};
use furrow_runs::{Runs, configurations};
use furrow_tenancy::sources::repositories::ConnectedRepository;
use futures::StreamExt;
use tokio_util::io::ReaderStream;

use crate::pulls;

/// Returns a .tar.gz: the run's upload, or the files of its commit.
pub async fn for_task(app: &Runs, task: &TaskAccess) -> Result<Download> {
    let run = &task.run;
    task.audit("configuration.read").record_alone(app).await?;
    if let Some(upload) = run.spec.upload() {
        return configurations::open(app, upload).await;
    }
    let (repository, commit) = run.repository.zip(run.commit()).ok_or(Error::NotFound("configuration version"))?;
    let remote = ConnectedRepository::load(app, repository).await?;
    let route = remote.route()?;
    let mirror = route.mirror(app).await?;
    if mirror.commit_time(commit).is_err() {
        route.fetch(app, &mirror).await??;
    }
    if let Some((pull, _)) = run.pull_request.filter(|_| mirror.commit_time(commit).is_err()) {
        pulls::fetch_head(app, &remote, &mirror, &pulls::get(app, pull).await?).await?;
    }
    let commit = commit.to_owned();
    let file = tokio::fs::File::from_std(tokio::task::spawn_blocking(move || mirror.archive(&commit)).await??);
    let size = file.metadata().await.map_err(|error| Error::internal("Cannot read the archive", error))?.len();
    Ok(Download { size: size as i64, body: ReaderStream::new(file).boxed() })
}
