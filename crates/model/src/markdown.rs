//! Renders untrusted Markdown, which a run's own code may have written.
//!
//! Invariant: the output contains no raw HTML from the input, loads nothing, and links only to web pages.

use pulldown_cmark::{Alignment, Event, HeadingLevel, Options, Parser, Tag, TagEnd, html};

/// Converts the HTML that terraform-docs writes. Comments, anchors and `<pre>` tags are dropped, and `<br>`
/// breaks the line. Returns `None` for any other HTML, which is then shown as text.
fn known_html(html: &str) -> Option<Event<'static>> {
    let html = html.trim().to_lowercase();
    let is_comment =
        html.strip_prefix("<!--").and_then(|rest| rest.split_once("-->")).is_some_and(|(_, rest)| rest.is_empty());
    let is_anchor = (html.starts_with("<a name=") || html.starts_with("<a id="))
        && html.trim_end_matches("</a>").matches('<').count() == 1;
    Some(match html.as_str() {
        "<br>" | "<br/>" | "<br />" => Event::HardBreak,
        "</a>" | "<pre>" | "</pre>" => Event::Text("".into()),
        _ if is_comment || is_anchor => Event::Text("".into()),
        _ => return None,
    })
}

fn paragraph(text: String) -> String {
    let mut page = String::new();
    html::push_html(
        &mut page,
        [Event::Start(Tag::Paragraph), Event::Text(text.into()), Event::End(TagEnd::Paragraph)].into_iter(),
    );
    page
}

pub fn render(markdown: &str) -> String {
    let mut block = String::new();
    let mut open_links = Vec::new();
    let events =
        Parser::new_ext(markdown, Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH).filter_map(|event| {
            Some(match event {
                Event::InlineHtml(text) => known_html(&text).unwrap_or(Event::Text(text)),
                // A block comes line by line, and is judged as a whole because a comment can span lines.
                Event::Start(Tag::HtmlBlock) => return None,
                Event::Html(line) => {
                    block += &line;
                    return None;
                }
                Event::End(TagEnd::HtmlBlock) => {
                    let text = std::mem::take(&mut block);
                    known_html(&text).is_none().then(|| Event::Html(paragraph(text).into()))?
                }
                Event::Start(
                    Tag::Link { link_type, dest_url, title, id } | Tag::Image { link_type, dest_url, title, id },
                ) => {
                    let is_web = ["https://", "http://"].iter().any(|scheme| dest_url.starts_with(scheme));
                    open_links.push(is_web);
                    is_web.then_some(Event::Start(Tag::Link { link_type, dest_url, title, id }))?
                }
                Event::End(TagEnd::Link | TagEnd::Image) => open_links.pop()?.then_some(Event::End(TagEnd::Link))?,
                // Every heading becomes an h3, so that it ranks below the page's own heading for this text.
                Event::Start(Tag::Heading { .. }) => Event::Start(Tag::Heading {
                    level: HeadingLevel::H3,
                    id: None,
                    classes: Vec::new(),
                    attrs: Vec::new(),
                }),
                Event::End(TagEnd::Heading(_)) => Event::End(TagEnd::Heading(HeadingLevel::H3)),
                // Drop column alignments. They would become inline styles, which the content security policy forbids.
                Event::Start(Tag::Table(columns)) => Event::Start(Tag::Table(vec![Alignment::None; columns.len()])),
                other => other,
            })
        });
    let mut page = String::new();
    html::push_html(&mut page, events);
    page
}

#[cfg(test)]
mod tests {
    use super::render;

    #[test]
    fn a_readme_from_terraform_docs_shows_none_of_its_html() {
        let readme = "<!-- BEGIN_TF_DOCS\nmore -->\n## Inputs\n\n| Name | Type |\n|---|---|\n\
                      | <a name=\"input_a_b\"></a> [a\\_b](#input\\_a\\_b) | <pre>object({<br/>  a = string<br>})</pre> |\n<!-- END_TF_DOCS -->\n";
        let page = render(readme);
        assert!(page.starts_with("<h3>Inputs</h3>") && !page.contains("&lt;") && !page.contains("DOCS"), "{page}");
        assert!(page.contains("<td> a_b</td><td>object({<br />"), "{page}");
        assert_eq!(render("<!-- a --><script>x</script>"), "<p>&lt;!-- a --&gt;&lt;script&gt;x&lt;/script&gt;</p>\n");
    }

    #[test]
    fn formatting_is_kept_and_markup_images_and_odd_links_are_not() {
        assert_eq!(
            render("# A\r\n\r\n**b** [c](https://example.com)"),
            "<h3>A</h3>\n<p><strong>b</strong> <a href=\"https://example.com\">c</a></p>\n"
        );
        assert_eq!(render("<script>x</script>"), "<p>&lt;script&gt;x&lt;/script&gt;</p>\n");
        assert_eq!(render("[a](javascript:x) ![b](/logout) <i>"), "<p>a b &lt;i&gt;</p>\n");
        assert_eq!(render("![a](https://example.com/a.png)"), "<p><a href=\"https://example.com/a.png\">a</a></p>\n");
        assert!(render("| a |\n|--:|\n| 1 |").contains("<td>1</td>"));
    }
}
