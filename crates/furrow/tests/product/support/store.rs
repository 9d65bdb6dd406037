//! The provider in `tests/provider`, and the service that holds its objects.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use axum::extract::{Path, State};
use axum::routing::{get, patch};
use axum::{Json, Router};
use tokio::sync::OnceCell;

use super::{Ran, Value, go, host_routes, json};

type Objects = Arc<Mutex<Value>>;

pub struct Store {
    /// The value for `--provider-mirror`.
    pub mirror: String,
    url: String,
    objects: Objects,
}

async fn build() -> String {
    let mirror = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join("providers");
    let program = format!("example.invalid/test/store/1.0.0/{}/terraform-provider-store", furrow_tools::PLATFORM);
    let mut build = go("go", "crates/furrow/tests/provider").await;
    build.args(["build", "-buildvcs=false", "-ldflags=-s -w", "-o"]).arg(mirror.join(program));
    Ran::of(build, "").await.exits(0, "");
    mirror.display().to_string()
}

impl Store {
    pub async fn start() -> Self {
        static MIRROR: OnceCell<String> = OnceCell::const_new();
        let write = async |objects: State<Objects>, Path(id): Path<String>, Json(fields): Json<Value>| {
            let mut objects = objects.lock().unwrap();
            for (name, value) in fields.as_object().unwrap() {
                // Normalize the value, as many real services do.
                objects[&id][name] = value.as_str().unwrap().to_lowercase().into();
            }
            Json(())
        };
        let remove = async |objects: State<Objects>, Path(id): Path<String>| {
            Json(objects.lock().unwrap().as_object_mut().unwrap().remove(&id))
        };
        let routes =
            Router::new().route("/", get(async |objects: State<Objects>| Json(objects.lock().unwrap().clone())));
        let objects = Arc::new(Mutex::new(json!({})));
        let routes = routes.route("/{id}", patch(write).delete(remove)).with_state(objects.clone());
        let url = format!("http://{}", host_routes(routes).await);
        Self { mirror: MIRROR.get_or_init(build).await.clone(), url, objects }
    }

    /// Returns a configuration that has the provider and these resources.
    pub fn code(&self, resources: &str) -> String {
        format!(
            "terraform {{\n required_providers {{\n store = {{ source = \"example.invalid/test/store\" }}\n }}\n}}\n\
             provider \"store\" {{ url = \"{}\" }}\n{resources}",
            self.url
        )
    }

    pub fn value(&self, id: &str) -> Value {
        self.objects.lock().unwrap()[id]["value"].clone()
    }

    /// Changes an object without the engine's knowledge.
    pub fn put(&self, id: &str, object: Value) {
        self.objects.lock().unwrap()[id] = object;
    }
}
