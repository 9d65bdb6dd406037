//! Logs in colour. A page holds a window of lines, so the log's size does not matter to the browser.

use anstream::adapter::{WinconBytes, strip_bytes};
use anstyle::{Color, Effects, Style};
use askama::Template;
use axum::Router;
use axum::extract::{Query, State};
use axum::routing::get;
use furrow_model::protocol::Stream;
use furrow_model::run::lifecycle::StepKind;
use furrow_platform::Error;
use furrow_runs::logs::Log;
use furrow_runs::runs::Run;
use furrow_server::App;
use furrow_tenancy::access::Permitted;

use crate::extract::{Pairs, Params, Visible};
use crate::live::{Swap, Update};
use crate::paths;
use crate::render::{Result, attachment, page};

const TAIL_LINES: u32 = 300;
const WINDOW_LINES: usize = 1000;
const WINDOW_BYTES: usize = 4 << 20;
const MAX_MATCHES: usize = 200;
/// How many lines are shown before the line that a link points to.
const CONTEXT_LINES: u64 = 20;
const MAX_LINE_BYTES: usize = 4000;
const MAX_COLOURED_SPANS: usize = 40;

pub fn routes() -> Router<App> {
    Router::new().route("/logs/{step}", get(show)).route("/logs/{step}/download", get(download))
}

fn open(run: &Permitted<Run>, kind: StepKind) -> Result<Log, Error> {
    Ok(Log::of(run, run.step(kind).ok_or(Error::NotFound("step"))?, Stream::Log))
}

async fn download(app: State<App>, Visible(run): Visible<Run>, params: Params) -> Result {
    let kind = params.parse("step")?;
    attachment(&format!("{}-{kind}.log", run.id), open(&run, kind)?.download(&app))
}

/// Converts a terminal style to CSS classes, because the content security policy forbids inline styles.
fn classes(style: Style) -> String {
    let colour = style.get_fg_color().and_then(|colour| match colour {
        Color::Ansi(colour) => Some(colour as u8 % 8),
        _ => None,
    });
    let bold = style.get_effects().contains(Effects::BOLD).then(|| "bold".to_owned());
    colour.map(|number| format!("ansi-{number}")).into_iter().chain(bold).collect::<Vec<_>>().join(" ")
}

/// Splits a line into spans of CSS classes and text. `style` carries over to the next line. An unfinished escape
/// sequence does not, because it could hide the rest of the log.
fn styled_spans(line: &[u8], style: &mut Style) -> Vec<(String, String)> {
    let shown = &line[..line.len().min(MAX_LINE_BYTES)];
    let bytes = [style.render().to_string().as_bytes(), shown, b"\n"].concat();
    let mut spans = Vec::<(String, String)>::new();
    for (next, text) in WinconBytes::new().extract_next(&bytes) {
        let text = text.replace(['\n', '\r'], "");
        *style = next;
        match spans.get_mut(MAX_COLOURED_SPANS) {
            Some((_, rest)) => *rest += &text,
            None => spans.extend((!text.is_empty()).then(|| (classes(next), text))),
        }
    }
    spans.extend(
        (shown.len() < line.len()).then(|| ("ansi-3".into(), " … The download has the rest of this line.".into())),
    );
    spans
}

fn contains_text(line: &[u8], lower_case: &str) -> bool {
    let is_in = |bytes: &[u8]| String::from_utf8_lossy(bytes).to_lowercase().contains(lower_case);
    if line.contains(&0x1b) { is_in(&strip_bytes(line).into_vec()) } else { is_in(line) }
}

#[derive(Template)]
#[template(path = "run/lines.html")]
struct Window {
    /// The address of the log's own page.
    page: String,
    /// The prefix of each line's element id.
    prefix: &'static str,
    /// Whether to say that there are earlier lines.
    is_partial: bool,
    lines: Vec<(u64, Vec<(String, String)>)>,
    /// The number of the first line after the window, if there is one.
    next: Option<u64>,
}

impl Window {
    async fn read(app: &App, run: &Permitted<Run>, kind: StepKind, first: u64, search: &str) -> Result<Self, Error> {
        let page = format!("{}/logs/{kind}", paths::run(run));
        let mut window = Self { page, prefix: "", is_partial: false, lines: Vec::new(), next: None };
        let (mut reader, search) = (open(run, kind)?.lines(app, first).await?, search.to_lowercase());
        let (mut style, mut bytes, most) =
            (Style::new(), 0, if search.is_empty() { WINDOW_LINES } else { MAX_MATCHES });
        while let Some((number, line)) = reader.next(app).await? {
            if !search.is_empty() {
                style = Style::new();
                if !contains_text(&line, &search) {
                    continue;
                }
            }
            if window.lines.len() == most || bytes > WINDOW_BYTES {
                window.next = Some(number);
                break;
            }
            bytes += line.len().min(MAX_LINE_BYTES);
            window.lines.push((number, styled_spans(&line, &mut style)));
        }
        Ok(window)
    }
}

/// The end of a log as the run's page shows it: the lines `first..next`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Tail {
    pub kind: StepKind,
    pub first: u64,
    pub next: u64,
}

impl Tail {
    /// Appends new lines to the page. Replaces all lines if the page has fallen behind or holds too many.
    pub async fn advance(&mut self, app: &App, run: &Permitted<Run>, update: &mut Update) -> Result<(), Error> {
        let start = open(run, self.kind)?.tail(app, TAIL_LINES).await?;
        let starts_over = start > self.next || start.saturating_sub(self.first) > WINDOW_LINES as u64;
        let window = Window::read(app, run, self.kind, if starts_over { start } else { self.next }, "").await?;
        let Some(&(last, _)) = window.lines.last() else { return Ok(()) };
        (self.first, self.next) = (if starts_over { start } else { self.first }, last + 1);
        let window = Window { prefix: self.kind.as_str(), is_partial: starts_over && start > 1, ..window };
        update.add(format!("{}-log", self.kind), if starts_over { Swap::Replace } else { Swap::Append }, window)
    }
}

#[derive(Template)]
#[template(path = "run/log.html")]
struct LogPage<'a> {
    run: Permitted<Run>,
    kind: StepKind,
    search: &'a str,
    first: u64,
    /// The number of the first line of the last window.
    last: u64,
    window: Window,
}

impl LogPage<'_> {
    fn earlier(&self) -> u64 {
        self.first.saturating_sub(WINDOW_LINES as u64)
    }
}

async fn show(app: State<App>, Visible(run): Visible<Run>, params: Params, Query(query): Query<Pairs>) -> Result {
    let (kind, search, number) =
        (params.parse("step")?, query.text("search"), |name| query.text(name).parse::<u64>().ok());
    let first = number("line").map(|line| line.saturating_sub(CONTEXT_LINES)).or(number("from")).unwrap_or(1).max(1);
    let (window, last) =
        (Window::read(&app, &run, kind, first, search).await?, open(&run, kind)?.tail(&app, 900).await?);
    page(LogPage { run, kind, search, first, last, window })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_colour_outlasts_its_line_and_an_open_sequence_does_not() {
        let mut style = Style::new();
        let mut painted = |line: &str| format!("{:?}", styled_spans(line.as_bytes(), &mut style));
        assert_eq!(painted("a\x1b[1;31m"), r#"[("", "a")]"#);
        assert_eq!(painted("b\x1b[0mc\r"), r#"[("ansi-1 bold", "b"), ("", "c")]"#);
        assert_eq!(painted("d\x1b]8;;hidden"), r#"[("", "d")]"#);
        assert_eq!(painted("é"), r#"[("", "é")]"#);
        assert!(contains_text(b"\x1b[1mPlan:\x1b[0m 1", "plan: 1"));
    }
}
