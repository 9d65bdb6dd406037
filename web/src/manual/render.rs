//! Turns the manual's Markdown into HTML, and into sections to search.

use pulldown_cmark::{CowStr, Event, Options, Parser, Tag, TagEnd, html};

/// A heading with the text up to the next one.
#[derive(Default)]
pub(super) struct Section {
    pub title: String,
    pub text: String,
}

impl Section {
    /// The heading's id, as git hosts and mdBook make it.
    pub fn anchor(&self) -> String {
        let kept = self.title.to_lowercase().replace(|it: char| !it.is_alphanumeric() && !"-_ ".contains(it), "");
        kept.replace(' ', "-")
    }
}

pub(super) fn parse(markdown: &str) -> Parser<'_> {
    Parser::new_ext(markdown, Options::ENABLE_TABLES)
}

pub(super) fn sections(markdown: &str) -> Vec<Section> {
    let (mut all, mut is_in_heading) = (Vec::<Section>::new(), false);
    for event in parse(markdown) {
        match (event, all.last_mut()) {
            (Event::Start(Tag::Heading { .. }), _) => {
                all.push(Section::default());
                is_in_heading = true;
            }
            (Event::End(TagEnd::Heading(_)), _) => is_in_heading = false,
            (Event::Text(text) | Event::Code(text), Some(last)) if is_in_heading => last.title += &text,
            (Event::Text(text) | Event::Code(text), Some(last)) => last.text += &text,
            (Event::SoftBreak | Event::End(TagEnd::Paragraph | TagEnd::Item | TagEnd::TableCell), Some(last)) => {
                last.text += " ";
            }
            _ => {}
        }
    }
    all
}

pub(super) fn page(markdown: &str) -> String {
    let (mut anchors, mut page) = (sections(markdown).into_iter().map(|it| CowStr::from(it.anchor())), String::new());
    // A wide table scrolls in a box, which the keyboard must be able to reach.
    let events = parse(markdown).flat_map(|event| match event {
        Event::Start(Tag::Heading { level, classes, attrs, .. }) => {
            vec![Event::Start(Tag::Heading { level, id: anchors.next(), classes, attrs })]
        }
        Event::Start(Tag::Table(_)) => vec![Event::Html(r#"<div class="wide" tabindex="0">"#.into()), event],
        Event::End(TagEnd::Table) => vec![event, Event::Html("</div>".into())],
        other => vec![other],
    });
    html::push_html(&mut page, events);
    page
}

/// Renders the table of contents without its own title, and marks the page at `current`.
pub(super) fn contents(markdown: &str, current: &str) -> String {
    let (mut list, markdown) = (String::new(), markdown.split_once('\n').unwrap_or_default().1);
    let events = parse(markdown).map(|event| match event {
        Event::Start(Tag::Link { dest_url, .. }) => {
            let mark = if *dest_url == *current { r#" aria-current="page""# } else { "" };
            Event::Html(format!(r#"<a href="/docs/{dest_url}"{mark}>"#).into())
        }
        Event::Start(Tag::Heading { .. }) => Event::Html(r#"<p class="part">"#.into()),
        Event::End(TagEnd::Heading(_)) => Event::Html("</p>".into()),
        other => other,
    });
    html::push_html(&mut list, events);
    list
}
