//! Sets up logging and the export of traces.

use std::io::IsTerminal;

use anyhow::{Context, Result, bail};
use furrow_cli::input::secret;
use opentelemetry::trace::TracerProvider;
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::trace::SdkTracerProvider;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;
use tracing_subscriber::{EnvFilter, fmt};

/// The default log filter. At `info`, the libraries log a lot that no administrator would act on.
const DEFAULT_LOG: &str = "warn,furrow=info,sqlx=error,rattler=error,rustls_platform_verifier=off";

/// A guard that exports the remaining spans when it is dropped.
pub struct Traces(Option<SdkTracerProvider>);

impl Drop for Traces {
    fn drop(&mut self) {
        self.0.iter().for_each(|provider| _ = provider.shutdown());
    }
}

fn provider(service: &'static str) -> Result<SdkTracerProvider> {
    let exporter = opentelemetry_otlp::SpanExporter::builder().with_http().build();
    let exporter = exporter.context("Cannot export traces. Check the OTEL_EXPORTER_OTLP_ variables")?;
    let resource = Resource::builder().with_service_name(secret("OTEL_SERVICE_NAME").unwrap_or(service.into()));
    Ok(SdkTracerProvider::builder().with_batch_exporter(exporter).with_resource(resource.build()).build())
}

/// Starts logging. Traces are exported only for a `service`, because a user's shell may set OpenTelemetry's variables
/// for other programs.
///
/// Call this outside a Tokio runtime, because the exporter starts its own.
pub fn start(service: Option<&'static str>) -> Result<Traces> {
    // Do not log internal errors. Reporting a closed stderr to stderr would panic and end the running jobs.
    let log = fmt::layer().with_target(false).with_writer(std::io::stderr).log_internal_errors(false);
    let (log, default) = match secret("FURROW_LOG_FORMAT").unwrap_or_default().trim().to_lowercase().as_str() {
        // The text format omits the request span, whose fields would push each message off the terminal.
        "" | "text" => (
            log.with_ansi(std::io::stderr().is_terminal()).boxed(),
            format!("{DEFAULT_LOG},furrow::serve::requests=off"),
        ),
        "json" => (log.json().flatten_event(true).with_span_list(false).boxed(), DEFAULT_LOG.into()),
        _ => bail!("FURROW_LOG_FORMAT is text or json."),
    };
    let filter = EnvFilter::try_from_env("FURROW_LOG").unwrap_or_else(|_| default.into());
    let is_wanted = ["OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"]
        .into_iter()
        .any(|it| secret(it).is_some());
    let provider = service.filter(|_| is_wanted).map(provider).transpose()?;
    let traces = provider.as_ref().map(|provider| {
        let layer = tracing_opentelemetry::layer().with_tracer(provider.tracer("furrow"));
        layer.with_filter(Targets::new().with_target("furrow", Level::INFO))
    });
    tracing_subscriber::registry().with(log.with_filter(filter)).with(traces).init();
    Ok(Traces(provider))
}
