//! The objects of run tasks.

use super::objects::Objects;
use crate::support::*;

impl Objects<'_> {
    /// Returns `None` for any other object.
    pub(super) async fn of_run_tasks(&mut self, name: &str) -> Option<String> {
        let fresh = self.fresh();
        Some(match name {
            "task_id" => self.scanner.register(self.server, &fresh).await,
            "run_task" => self.get("task_id").await,
            "run_task_name" => self.read("/tasks/{task_id}", "/attributes/name").await,
            "workspace_task_id" => {
                let (task, attributes) =
                    (self.get("task_id").await, json!({"enforcement-level": "mandatory", "overridable": true}));
                self.workspace().await.attach(&task, attributes).await
            }
            "task_stage_id" => self.read("/runs/{run_id}/task-stages", "/0/id").await,
            "task_result_id" => {
                self.read("/task-stages/{task_stage_id}", "/relationships/task-results/data/0/id").await
            }
            "outcome_id" => self.read("/task-results/{task_result_id}/outcomes", "/0/id").await,
            _ => return None,
        })
    }
}
